"""The registry, and both encoders on seeded weights."""

import dataclasses
import re
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from scenelab.backbones import text_encoder
from scenelab.backbones.registry import (
    BACKBONES,
    get_backbone_spec,
    get_pooled_embedding_slice,
    list_text_backbones,
)
from scenelab.backbones.text_encoder import embed_texts
from scenelab.backbones.weights import find_weights, hash_weights
from scenelab.backends.selection import create_backend
from scenelab.errors import ScenelabError
from scenelab.params import ExtractParams
from scenelab.pyramid import compute_cell_boxes
from tests.projects import REPOSITORY
from tests.tiny_pipeline import TINY_BACKBONE
from tests.tiny_siglip import (
    INPUT_SIZE,
    TINY_SIGLIP,
    WIDTH,
    supply_tiny_siglip,
)

SIGLIP = "google/siglip2-base-patch16-224"
TINY_SETTINGS = ExtractParams(
    backbone=TINY_SIGLIP.name, cells="pool", size=INPUT_SIZE, levels=2, extra_block=2
)


@pytest.fixture
def siglip_weights(cache, monkeypatch):
    """The weights file of TINY_SIGLIP, which is registered and supplied in an empty cache."""
    return supply_tiny_siglip(monkeypatch, cache)


def create_cpu_backend(settings):
    return create_backend(settings, find_weights(settings.backbone), "cpu", identity={})


def test_registry_imports_no_torch():
    code = "import sys, scenelab.backbones.registry; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=REPOSITORY, check=True)


def test_unregistered_name_is_a_timm_model_without_a_text_encoder():
    spec = get_backbone_spec("resnet18.a1_in1k")
    assert (spec.architecture, spec.text_encoder) == ("resnet18.a1_in1k", None)
    assert spec.name not in list_text_backbones()
    with pytest.raises(ScenelabError, match=f"no text encoder; set it to {SIGLIP}"):
        embed_texts(["kitchen"], spec.name, "0" * 64)


@pytest.mark.parametrize("spec", BACKBONES.values(), ids=BACKBONES)
def test_registered_backbone_is_pinned_to_a_commit(spec):
    assert spec.repository
    assert re.fullmatch("[0-9a-f]{40}", spec.revision)


@pytest.mark.parametrize(
    ("identity", "feature_width", "expected"),
    [
        ({"settings": {"backbone": SIGLIP, "extra_block": 9}}, 1536, slice(768, 1536)),
        ({"settings": {"backbone": SIGLIP}}, 768, slice(0, 768)),
        ({"settings": {"backbone": TINY_BACKBONE, "extra_block": 2}}, 128, slice(64, 128)),
        ({"settings": {"backbone": "vgg16.tv_in1k", "extra_block": None}}, 4096, slice(0, 4096)),
        ({}, 200, slice(0, 200)),
    ],
)
def test_pooled_embedding_slice_covers_the_last_block(identity, feature_width, expected):
    assert get_pooled_embedding_slice(identity, feature_width) == expected


def test_one_registry_entry_adds_an_image_encoder_of_another_size(siglip_weights):
    views = np.random.default_rng(0).integers(0, 256, (2, 1, INPUT_SIZE, INPUT_SIZE, 3), np.uint8)
    backend = create_cpu_backend(TINY_SETTINGS)
    features = backend.compute_features(views)
    assert features.shape == (2, 5, 2 * WIDTH)
    assert backend.backbone.mean.flatten().tolist() == pytest.approx([25.5, 51, 76.5])
    np.testing.assert_allclose(features[:, 0, :WIDTH], features[:, 1:, :WIDTH].mean(1), atol=1e-5)

    one_block_backend = create_cpu_backend(TINY_SETTINGS.model_copy(update={"extra_block": None}))
    pooled_slice = get_pooled_embedding_slice({"settings": TINY_SETTINGS.model_dump()}, 2 * WIDTH)
    np.testing.assert_array_equal(
        features[:, 0, pooled_slice], one_block_backend.compute_features(views)[:, 0]
    )


@pytest.mark.parametrize("changed_size", [{"layer_count": 2}, {"head_count": 2}])
def test_text_encoder_takes_its_sizes_from_the_registry(siglip_weights, changed_size):
    texts, digest = ["kitchen", "a long name " * 9], hash_weights(siglip_weights)
    embeddings = embed_texts(texts, TINY_SIGLIP.name, digest)
    assert (embeddings.shape, embeddings.dtype) == ((2, WIDTH), np.float32)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, rtol=1e-6)

    sizes = dataclasses.replace(TINY_SIGLIP.text_encoder, **changed_size)
    BACKBONES[TINY_SIGLIP.name] = dataclasses.replace(TINY_SIGLIP, text_encoder=sizes)
    assert not np.allclose(embed_texts(texts, TINY_SIGLIP.name, digest), embeddings)


def test_cached_text_embeddings_need_no_weights(siglip_weights, monkeypatch):
    digest = hash_weights(siglip_weights)
    embeddings = embed_texts(["city", "forest"], TINY_SIGLIP.name, digest)
    monkeypatch.delattr(text_encoder, "find_weights")
    cached_embeddings = embed_texts(["forest", "city", "forest"], TINY_SIGLIP.name, digest)
    np.testing.assert_array_equal(cached_embeddings, embeddings[[1, 0, 1]])


def test_text_encoder_rejects_other_weights_than_the_image_features_used(siglip_weights):
    expected_message = f"has the SHA-256 {hash_weights(siglip_weights)}, but .* is {'0' * 64}"
    with pytest.raises(ScenelabError, match=expected_message):
        embed_texts(["kitchen"], TINY_SIGLIP.name, "0" * 64)


def test_supplied_weights_of_another_network_are_named(siglip_weights, tiny_backbone):
    timm_weights = find_weights(tiny_backbone)
    for path in (siglip_weights, timm_weights):
        safetensors.numpy.save_file({"other": np.zeros(3)}, path)
    with pytest.raises(ScenelabError, match=re.escape(f"{timm_weights} lacks tensors")):
        create_cpu_backend(ExtractParams(backbone=tiny_backbone))
    with pytest.raises(ScenelabError, match=re.escape(f"{siglip_weights} lacks tensors")):
        create_cpu_backend(TINY_SETTINGS)
    with pytest.raises(ScenelabError, match=re.escape(f"{siglip_weights} has no usable text")):
        embed_texts(["kitchen"], TINY_SIGLIP.name, hash_weights(siglip_weights))


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"backbone": "vgg16.nope"}, "no pretrained model 'vgg16.nope'.*vgg16.tv_in1k"),
        ({"backbone": "siglip2"}, f"similar names are {SIGLIP}"),
        ({"backbone": "gcvit_tiny.in1k"}, "gcvit_tiny.in1k outside the Hugging Face hub"),
        ({"backbone": TINY_BACKBONE, "size": 100}, "multiple of its 16-pixel patches"),
        ({"backbone": TINY_BACKBONE, "extra_block": 6}, "one of its first 5 blocks"),
    ],
)
def test_invalid_settings_are_rejected_with_the_cause(settings, expected_message, tiny_backbone):
    with pytest.raises(ScenelabError, match=expected_message):
        create_cpu_backend(ExtractParams(**settings))


@given(st.integers(1, 300), st.integers(1, 300))
@example(100, 300)
def test_resize_cells_rounds_as_pillow_does(width, height):
    import torch

    from scenelab.backbones.resize import resize_cells
    from scenelab.backends.torch_threads import limit_torch_threads

    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    image = Image.fromarray(pixels)
    expected = [
        image.crop(box).resize((48, 48), Image.BILINEAR)
        for box in compute_cell_boxes(width, height, 3)
    ]
    with limit_torch_threads(1):  # OpenMP's threads spin for seconds on a busy machine.
        actual = resize_cells(torch.tensor(pixels), 3, 48).movedim(1, 3).numpy()
    errors = np.abs(actual - np.stack(expected))
    assert errors.max() <= 1
    assert errors.mean() < 0.001  # Only exact ties may round the other way.
