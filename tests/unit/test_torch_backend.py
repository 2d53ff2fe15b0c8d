"""The GPU backend, run on the CPU with simulated GPU failures."""

import pickle

import numpy as np
import pytest
import torch

from scenelab.backbones.network import load_backbone
from scenelab.backbones.weights import find_weights
from scenelab.backends.torch_backend import TorchBackend
from scenelab.errors import ScenelabError
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.params import ExtractParams

VIEWS = np.random.default_rng(0).integers(0, 256, (2, 5, 32, 32, 3), np.uint8)
CUDA_MEMORY_ERROR = torch.OutOfMemoryError()
MPS_MEMORY_ERROR = RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")


@pytest.fixture
def backbone(tiny_backbone):
    settings = ExtractParams(backbone=tiny_backbone, size=32, levels=2)
    return load_backbone(settings, find_weights(tiny_backbone))


@pytest.mark.parametrize("memory_error", [CUDA_MEMORY_ERROR, MPS_MEMORY_ERROR])
def test_batch_shrinks_when_the_device_runs_out_of_memory(backbone, memory_error):
    backend = TorchBackend(backbone, "cpu")
    expected = backend.compute_features(VIEWS)
    max_views = 3

    def enforce_memory_limit(_, inputs):
        if len(inputs[0]) > max_views:
            raise memory_error

    backbone.network.patch_embed.register_forward_pre_hook(enforce_memory_limit)
    np.testing.assert_allclose(backend.compute_features(VIEWS), expected, atol=0.01)
    max_views = 0
    with pytest.raises(ScenelabError, match="out of memory even for one image"):
        backend.compute_features(VIEWS)


def test_pixels_reach_the_device_only_under_its_lock(backbone, monkeypatch):
    backend = TorchBackend(backbone, "cpu")
    move_tensor, lock_states = torch.Tensor.to, []

    def record_lock_state(tensor, *arguments, **options):
        if tensor.dtype == torch.uint8:
            lock_states.append(backend._device_lock.locked())
        return move_tensor(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", record_lock_state)
    backend.compute_features(VIEWS)
    backend.compute_image_features([VIEWS[0, 0]])
    assert lock_states == [True, True]


def test_out_of_memory_while_loading_is_a_clear_error(backbone, monkeypatch):
    def move_to_full_device(_):
        raise MPS_MEMORY_ERROR

    monkeypatch.setattr(backbone, "to", move_to_full_device)
    with pytest.raises(ScenelabError, match="out of memory even for the network"):
        TorchBackend(backbone, "cpu")


def test_float16_overflow_is_recomputed_in_float32(backbone):
    with torch.no_grad():
        backbone.network.blocks[0].mlp.fc2.weight *= 1e7
    views = VIEWS[:1, :1]
    expected = TorchBackend(backbone, "cpu").compute_features(views)
    half_backend = TorchBackend(backbone, "cpu", half=True)
    np.testing.assert_array_equal(half_backend.compute_features(views), expected)


def test_float16_weights_agree_with_float32(backbone):
    expected = TorchBackend(backbone, "cpu").compute_features(VIEWS)
    actual = TorchBackend(backbone, "cpu", half=True).compute_features(VIEWS)
    assert actual.dtype == np.float16
    cosines = torch.cosine_similarity(torch.tensor(actual).float(), torch.tensor(expected), -1)
    assert cosines.min() > 0.9999


@pytest.mark.parametrize("cells", ["crop", "pool"])
def test_gpu_path_gives_the_features_of_the_cpu_path(tiny_backbone, cells, rng):
    extractor = NetworkExtractor(
        ExtractParams(backbone=tiny_backbone, size=32, levels=2, cells=cells)
    )
    sources = [rng.integers(0, 256, (*shape, 3), np.uint8) for shape in [(90, 70), (20, 150)]]
    images = [extractor.read_image(source) for source in sources]
    expected = extractor.extract_features(images)

    gpu_extractor = pickle.loads(pickle.dumps(extractor))
    gpu_extractor.device = "cuda:0"
    backend = TorchBackend(extractor.get_backend().backbone, "cpu")
    gpu_extractor.get_backend = lambda: backend
    for inputs in (images, [np.asarray(image) for image in images]):
        np.testing.assert_allclose(gpu_extractor.extract_features(inputs), expected, atol=2e-3)
