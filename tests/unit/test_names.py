"""Class names as evidence, with a seeded stand-in for the text encoder."""

import zlib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from scenelab.backbones.registry import BACKBONES
from scenelab.errors import ScenelabError
from scenelab.methods.sek import prompts, zero_shot
from scenelab.methods.sek.head import SekHead
from scenelab.methods.sek.label_names import NEUTRAL_PROMPT
from scenelab.methods.sek.pooled import fit_pooled_classifier
from scenelab.methods.sek.zero_shot import build_zero_shot_model
from scenelab.params import ExtractParams
from scenelab.tasks.ood_fitting import concepts
from tests import label_features
from tests.named_classes import NAMES, SETTINGS, generate_samples, predict_labels, train_model

IDENTITY = {"settings": SETTINGS.model_dump(), "weights": ""}


def embed_fake_texts(texts, backbone, weights_digest):
    """Return a unit vector for each text's last word, with cosines near 0.8 between words."""
    shared = np.random.default_rng(0).normal(size=768)
    rows = []
    for text in texts:
        seed = zlib.crc32(text.rstrip(".").split()[-1].encode())
        rows.append(2 * shared + np.random.default_rng(seed).normal(size=768))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


@pytest.fixture(autouse=True)
def _fake_text_encoder(monkeypatch):
    def create_extractor(settings):
        return SimpleNamespace(identity=IDENTITY | {"settings": settings.model_dump()})

    monkeypatch.setattr(prompts, "embed_texts", embed_fake_texts)
    monkeypatch.setattr(concepts, "embed_texts", embed_fake_texts)
    monkeypatch.setattr(zero_shot, "NetworkExtractor", create_extractor)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (
            ["living_room", "TallBuilding", "MITStreet"],
            ["living room", "tall building", "mit street"],
        ),
        (["desert/sand", "bakery-shop", "Küche"], ["desert sand", "bakery shop", "küche"]),
        (["01_beach", "n02-sea_cliff"], ["beach", "sea cliff"]),
        (["1_bedroom", "2_bedroom"], ["1 bedroom", "2 bedroom"]),
        (["7-eleven", "bank"], ["7 eleven", "bank"]),
    ],
)
def test_prompts_split_labels_into_words(labels, expected):
    assert prompts.build_prompts(labels, {}) == expected


@pytest.mark.parametrize(("count", "embedding"), [(1, "none"), (3, "none"), (3, "learned")])
def test_names_raise_few_shot_accuracy(tmp_path, count, embedding):
    named = train_model(tmp_path, IDENTITY, count, embedding=embedding)
    unnamed = train_model(tmp_path, IDENTITY, count, has_text_encoder=False, embedding=embedding)
    assert (predict_labels(named, IDENTITY) == NAMES).mean() > 0.9
    assert (predict_labels(unnamed, IDENTITY) == NAMES).mean() < 0.7


def test_description_replaces_an_uninformative_name(tmp_path):
    labels = list("0123")
    model = train_model(tmp_path, IDENTITY, 1, labels, dict(zip(labels, NAMES, strict=True)))
    assert (predict_labels(model, IDENTITY) == labels).mean() > 0.9


def test_wrong_names_do_not_change_predictions(tmp_path):
    rotated_names = dict(zip(NAMES, NAMES[1:] + NAMES[:1], strict=True))
    misnamed = train_model(tmp_path, IDENTITY, 5, descriptions=rotated_names)
    unnamed = train_model(tmp_path, IDENTITY, 5, has_text_encoder=False)
    assert (predict_labels(misnamed, IDENTITY) == predict_labels(unnamed, IDENTITY)).all()


@pytest.mark.parametrize("count", [1, 20])
def test_class_without_samples_is_predicted_by_its_name(tmp_path, count):
    model = train_model(tmp_path, IDENTITY, count, NAMES[:3], {"avenue": "Street.", "beach": ""})
    assert model.info["classes"] == ["avenue", *NAMES[:3]]
    assert (predict_labels(model, IDENTITY) == [*NAMES[:3], "avenue"]).mean(0).min() > 0.8


def test_class_without_samples_is_refused_without_a_text_encoder(tmp_path):
    descriptions = {"garden": "", "beach": "sand"}
    with pytest.raises(ScenelabError, match="garden can't be learned with no training images"):
        train_model(tmp_path, IDENTITY, 1, descriptions=descriptions, has_text_encoder=False)


def test_name_logits_are_in_the_evidence_and_in_the_torch_module(tmp_path):
    import torch

    from scenelab.methods.sek.network import SekNetwork

    x, _ = generate_samples(IDENTITY, 2, 3)
    trained = train_model(tmp_path, IDENTITY, 3, NAMES[:3], {"street": ""})
    for model in (trained, build_zero_shot_model(NAMES, SETTINGS)):
        head = SekHead.for_model(model)
        assert head.compute_embeddings(x).shape == (8, 5 * 1536)
        unexplained = head.compute_logits(x) - head.compute_evidence(x).sum(1)
        np.testing.assert_allclose(np.ptp(unexplained, 0), 0, atol=1e-3)
        network = SekNetwork.for_model(torch.nn.Identity(), model)
        logits = network(list(torch.tensor(x).float())).detach()
        np.testing.assert_allclose(logits, head.compute_logits(x), atol=1e-3)


def test_second_text_backbone_needs_only_a_registry_entry(tmp_path, monkeypatch):
    spec = replace(BACKBONES[SETTINGS.backbone], name="second", logit_scale=50.0)
    monkeypatch.setitem(BACKBONES, spec.name, spec)
    settings = SETTINGS.model_copy(update={"backbone": spec.name})
    # With one sample a class, the names' factor is its prior's mean: the logit scale.
    trained = train_model(tmp_path, IDENTITY | {"settings": settings.model_dump()}, 1)
    for model in (trained, build_zero_shot_model(NAMES, settings)):
        np.testing.assert_allclose(np.linalg.norm(model.arrays["names"], axis=0), 50, rtol=1e-5)


def test_zero_shot_model_keeps_its_labels_as_given():
    labels = ["Street", "beach", "KITCHEN", "forest"]
    model = build_zero_shot_model(labels, SETTINGS)
    assert model.info["classes"] == labels
    expected = ["beach", "forest", "KITCHEN", "Street"]
    assert (predict_labels(model, IDENTITY) == expected).mean() > 0.9


@pytest.mark.parametrize(
    ("names", "settings", "message"),
    [
        (["beach"], SETTINGS, "at least two"),
        (["beach", " "], SETTINGS, "blank"),
        (["beach", "caf\udce9"], SETTINGS, "not valid Unicode"),
        (["beach", "forest", "beach"], SETTINGS, "must differ"),
        (["living_room", "Living room"], SETTINGS, "must differ"),
        (NAMES, ExtractParams(), "has no text encoder"),
    ],
)
def test_zero_shot_refuses_unusable_names_and_backbones(names, settings, message):
    with pytest.raises(ScenelabError, match=message):
        build_zero_shot_model(names, settings)


def generate_labelled_images(count, seed):
    """Return features [count, 5, 1536] and test samples that have any number of NAMES."""
    rng = np.random.default_rng(seed)
    is_present = rng.random((count, len(NAMES))) < 0.3
    embeddings = prompts.embed_prompts([*NAMES, NEUTRAL_PROMPT], IDENTITY).T
    x = rng.normal(size=(count, 5, 1536))
    x[:, 0, 768:] += 12 * (is_present @ embeddings[:-1] + embeddings[-1])
    return x.astype(np.float16), is_present


def score_labels(model):
    """Return each label's average precision on new images."""
    x, is_present = generate_labelled_images(200, 2)
    samples = label_features.create_samples(is_present, "test", names=NAMES)
    entries = label_features.evaluate_model(model, x, samples).metrics["per_class"]
    return np.array([entry["average_precision"] for entry in entries])


def test_multilabel_zero_shot_scores_each_name_independently():
    model = build_zero_shot_model(NAMES, SETTINGS, "multilabel")
    single = build_zero_shot_model(NAMES[:1], SETTINGS, "multilabel")
    x, _ = generate_labelled_images(5, 1)
    logits = SekHead.for_model(model).compute_logits(x)
    np.testing.assert_allclose(
        SekHead.for_model(single).compute_logits(x), logits[:, :1], atol=1e-4
    )
    assert score_labels(model).min() > 0.9


@pytest.mark.parametrize("name", ["none", "sea;sunset", "?sea"])
def test_multilabel_zero_shot_refuses_a_reserved_name(name):
    with pytest.raises(ScenelabError, match="can't be a label"):
        build_zero_shot_model(["beach", name], SETTINGS, "multilabel")


def test_names_help_few_multilabel_images_and_score_a_label_with_none(tmp_path):
    x, is_present = generate_labelled_images(20, 1)
    samples = label_features.create_samples(is_present[:, :3], "train", names=NAMES[:3])
    unnamed = label_features.train_model(tmp_path, x, samples).model
    named = label_features.train_model(
        tmp_path, x, samples, identity=IDENTITY, classes={"street": ""}
    ).model
    assert score_labels(named).min() > 0.9 > score_labels(unnamed).max()
    assert named.info["unvalidated_classes"] == ["street"]
    assert "by its name alone" in named.info["label_rules"]["street"]["note"]


@pytest.mark.parametrize("labelled_count", [0, 1, 3, 20])
def test_pooled_classifier_predicts_every_named_class_from_the_first_label(labelled_count):
    x, labels = generate_samples(IDENTITY, 25, 1)
    embeddings, names = x[:, 0, 768:], np.array(NAMES)[labels]
    classifier = fit_pooled_classifier(
        embeddings[:labelled_count], list(names[:labelled_count]), IDENTITY, class_names=NAMES
    )
    probabilities = classifier.compute_probabilities(embeddings[20:])
    assert (classifier.classes, classifier.thresholds) == (NAMES, None)
    assert (probabilities.argmax(1) == labels[20:]).mean() > 0.7
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-4)


def test_pooled_multilabel_classifier_has_a_threshold_for_each_label():
    x, is_present = generate_labelled_images(200, 1)
    embeddings = x[:, 0, 768:]
    labels = [s.label for s in label_features.create_samples(is_present, "train", names=NAMES)]
    classifier = fit_pooled_classifier(embeddings[:60], labels[:60], IDENTITY, "multilabel")
    is_predicted = classifier.compute_probabilities(embeddings[60:]) >= classifier.thresholds
    assert (is_predicted == is_present[60:]).mean() > 0.9
