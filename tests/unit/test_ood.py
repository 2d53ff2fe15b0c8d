"""The out-of-distribution detector, on embeddings built from the shipped concept embeddings."""

import numpy as np
import pytest

from scenelab.backbones.registry import BACKBONES, WEIGHTS_FILE, list_text_backbones
from scenelab.recipes import build_params
from scenelab.storage.models import StoredModel
from scenelab.tasks.decision import ACCEPT, REVIEW, UNKNOWN
from scenelab.tasks.ood import detect_ood, has_ood_detector, normalize_rows
from scenelab.tasks.ood_fitting.concepts import (
    get_embeddings_path,
    load_concept_embeddings,
    read_concept_prompts,
)
from scenelab.tasks.ood_fitting.detector import attach_name_detector, attach_ood_detector
from scenelab.tasks.registry import get_task

BACKBONE = build_params().extract.backbone
WEIGHTS_DIGEST = BACKBONES[BACKBONE].file_digests[WEIGHTS_FILE]
IDENTITY = {"settings": {"backbone": BACKBONE}, "weights": WEIGHTS_DIGEST}
ROOMS = ["a bedroom", "a kitchen", "a bathroom"]
OTHER_CONTENT = ["a beach", "a dog", "a receipt", "a face", "rust"]
SAMPLE_COUNT = 150


def get_concept_embeddings(concepts):
    indices = [read_concept_prompts().index(f"a photo of {concept}.") for concept in concepts]
    return load_concept_embeddings(IDENTITY)[indices]


def generate_features(concepts, seed, noise=0.03, offset=0.0):
    """Return features [SAMPLE_COUNT, 1, 768] that cycle through `concepts`."""
    content = np.resize(get_concept_embeddings(concepts), (SAMPLE_COUNT, 768))
    x = content + offset + noise * np.random.default_rng(seed).normal(size=content.shape)
    return x[:, None].astype(np.float32)


def generate_source_offset():
    """Return a shift that no concept's embedding has a component of, like a camera's."""
    return 3 * np.linalg.svd(load_concept_embeddings(IDENTITY)).Vh[-1]


def fit_detector(identity=IDENTITY, indicators=None, concepts=ROOMS):
    if indicators is None:
        indicators = np.resize(np.eye(3, dtype=bool), (SAMPLE_COUNT, 3))
    info = {
        "extractor": identity,
        "classes": ["0", "1", "2"],
        "training_counts": dict.fromkeys("012", 50),
        "accept": {"threshold": 0.9},
    }
    folds = np.split(np.arange(SAMPLE_COUNT), 5)
    embeddings = generate_features(concepts, seed=0)[:, 0]
    return attach_ood_detector(StoredModel({}, info), embeddings, indicators, folds)[0]


def decide_confidently(model, features):
    logits = np.tile([10.0, 0.0, 0.0], (len(features), 1))
    return get_task().create_decision_policy(model).compute_decisions(features, logits)


@pytest.fixture(scope="module")
def model():
    return fit_detector()


@pytest.mark.parametrize("backbone", list_text_backbones())
def test_embeddings_of_the_current_concepts_are_shipped(backbone):
    spec, prompts = BACKBONES[backbone], read_concept_prompts()
    weights_digest = spec.file_digests[WEIGHTS_FILE]
    assert len(set(prompts)) == len(prompts)
    assert get_embeddings_path(weights_digest).is_file()
    assert not get_embeddings_path("other weights").exists()
    identity = {"settings": {"backbone": backbone}, "weights": weights_digest}
    embeddings = load_concept_embeddings(identity)
    assert embeddings.shape == (len(prompts), spec.embedding_width)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-3)


def test_other_content_is_unknown_although_class_names_are_numbers(model):
    known = decide_confidently(model, generate_features(ROOMS, seed=1))
    other = decide_confidently(model, generate_features(OTHER_CONTENT, seed=2))
    assert (known.decision_indices == ACCEPT).mean() > 0.88
    assert (known.decision_indices != UNKNOWN).all()
    assert (other.decision_indices == UNKNOWN).all()
    assert other.probabilities.max() <= 0.8
    assert known.ood_scores.max() < other.ood_scores.min()


def test_a_shift_outside_the_concepts_changes_no_decision(model):
    features = generate_features(ROOMS, seed=1)
    shifted = generate_features(ROOMS, seed=1, offset=generate_source_offset())
    np.testing.assert_array_equal(
        decide_confidently(model, shifted).decision_indices,
        decide_confidently(model, features).decision_indices,
    )
    assert detect_ood(shifted, fit_detector(identity={})).is_far.all()


def test_far_sample_that_looks_like_its_class_is_reviewed_at_full_confidence(model):
    decisions = decide_confidently(model, generate_features(ROOMS, seed=1, noise=0.06))
    is_far = decisions.ood_scores > 1
    assert is_far.mean() > 0.8
    assert (decisions.decision_indices[is_far] == REVIEW).all()
    np.testing.assert_allclose(decisions.probabilities.sum(1), 1)


def test_without_a_text_encoder_unknown_needs_a_greater_distance_than_review():
    model = fit_detector(identity={})
    detection = detect_ood(generate_features(ROOMS, seed=1, noise=0.032), model)
    is_only_far = detection.is_far & ~detection.is_unknown
    assert detection.scores[is_only_far].max() < detection.scores[detection.is_unknown].min()
    assert detect_ood(generate_features(OTHER_CONTENT, seed=2), model).is_unknown.all()


def test_class_of_mixed_content_is_rarely_unknown():
    concepts = [prompt.removeprefix("a photo of ")[:-1] for prompt in read_concept_prompts()[::5]]
    model = fit_detector(concepts=concepts)
    assert model.info["expected_unknown_share"] <= 0.05
    assert detect_ood(generate_features(concepts, seed=1), model).is_unknown.mean() < 0.1


def test_samples_with_no_label_are_in_distribution():
    indicators = np.resize([[True, False], [True, True], [False, False]], (SAMPLE_COUNT, 2))
    model = fit_detector(indicators=indicators)
    assert not detect_ood(generate_features(ROOMS, seed=1), model).is_unknown.any()
    assert detect_ood(generate_features(OTHER_CONTENT, seed=2), model).is_unknown.all()


def test_zero_shot_model_reviews_its_classes_and_calls_other_content_unknown():
    info = {"extractor": IDENTITY, "classes": ROOMS, "prompts": ROOMS}
    model = StoredModel({"names": 80 * get_concept_embeddings(ROOMS).T}, info)
    known, other = generate_features(ROOMS, seed=1), generate_features(OTHER_CONTENT, seed=2)
    assert not has_ood_detector(model)
    assert (decide_confidently(model, other).decision_indices == REVIEW).all()
    model = attach_name_detector(model)
    assert (decide_confidently(model, known).decision_indices == REVIEW).all()
    assert (decide_confidently(model, other).decision_indices == UNKNOWN).mean() > 0.8


def test_stored_detector_without_an_unknown_threshold_calls_every_far_sample_unknown():
    arrays, info = fit_detector(identity={})
    del arrays["ood.unknown_threshold"]
    detection = detect_ood(generate_features(ROOMS, seed=1, noise=0.032), StoredModel(arrays, info))
    assert 0 < detection.is_far.mean() < 1
    np.testing.assert_array_equal(detection.is_unknown, detection.is_far)


def test_torch_gives_the_detection_of_numpy(model):
    import torch

    features = normalize_rows(generate_features([*ROOMS, *OTHER_CONTENT], seed=1))
    actual = detect_ood(torch.from_numpy(features), model, torch)
    for actual_values, expected_values in zip(actual, detect_ood(features, model), strict=True):
        np.testing.assert_allclose(actual_values.numpy(), expected_values, atol=1e-4)
