"""Which features prediction and training keep in the cache, and for how long."""

import numpy as np
import pytest
from PIL import Image

from scenelab.errors import ScenelabError
from scenelab.extraction import fingerprint
from scenelab.extraction.on_demand import OnDemandFeatures
from scenelab.extraction.run import extract_dataset
from scenelab.images import UnreadableImageError
from scenelab.storage import record_store
from scenelab.storage.pruning import list_entries, prune_cache
from tests.projects import draw_dataset
from tests.thumbnail_extractor import ThumbnailExtractor, list_samples

pytestmark = pytest.mark.usefixtures("cache")


class CountingExtractor(ThumbnailExtractor):
    def __init__(self):
        super().__init__()
        self.batches = []

    def extract_features(self, images, *, use_all_cores=False):
        self.batches.append(images)
        return super().extract_features(images)


@pytest.fixture
def dataset(tmp_path):
    return draw_dataset(tmp_path / "dataset")


@pytest.fixture
def paths(dataset):
    return sorted(dataset.glob("*/*"))


def count_computed(sources, retention="prediction"):
    extractor = CountingExtractor()
    results = list(OnDemandFeatures(extractor, retention).iter_in_parallel(sources))
    expected = [extractor.read_image(source).resize((16, 16)) for source in sources]
    np.testing.assert_array_equal(results, expected)
    return sum(len(batch) == 1 for batch in extractor.batches)  # The probes are a larger batch.


def test_second_prediction_computes_nothing_even_after_an_upgrade(paths, monkeypatch):
    assert count_computed(paths) == 8
    assert count_computed([path.read_bytes() for path in paths]) == 0
    monkeypatch.setattr(fingerprint, "hash_installed_code", lambda: "other libraries")
    assert count_computed(paths) == 0


def test_training_keeps_what_prediction_computed(dataset, paths, tmp_path, capsys):
    count_computed(paths)
    extract_dataset(ThumbnailExtractor, dataset, list_samples(dataset), tmp_path / "features.h5")
    assert capsys.readouterr().out.startswith("0 of 8")
    assert prune_cache(0, 0, ["predictions"])
    assert count_computed(paths) == 0


def test_prediction_is_bounded_and_evicts_no_training_features(paths, rng, monkeypatch, tmp_path):
    monkeypatch.setattr(record_store, "MAX_SEGMENT_BYTES", 30_000)
    monkeypatch.setenv("SCENELAB_PREDICTION_CACHE_GB", "0.0001")
    count_computed(paths, "training")
    new_paths = [tmp_path / f"{number}.png" for number in range(60)]
    for path in new_paths:
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(path)
    assert count_computed(new_paths) == 60
    assert sum(entry.size_bytes for entry in list_entries(["predictions"])) < 105_000
    assert count_computed(paths + new_paths[-3:]) == 0
    assert count_computed(new_paths[:3]) == 3


def test_prediction_cache_limit_must_be_a_number_and_0_stores_nothing(paths, monkeypatch):
    monkeypatch.setenv("SCENELAB_PREDICTION_CACHE_GB", "0")
    count_computed(paths)
    assert not list_entries(["predictions"])
    monkeypatch.setenv("SCENELAB_PREDICTION_CACHE_GB", "2 GB")
    with pytest.raises(ScenelabError, match="SCENELAB_PREDICTION_CACHE_GB=2 GB must be a number"):
        count_computed(paths)


def test_pixels_are_cached_for_training_only(rng):
    arrays = list(rng.integers(0, 256, (3, 20, 20, 3), np.uint8))
    assert [count_computed(arrays), count_computed(arrays, "training")] == [3, 3]
    images = [Image.fromarray(array) for array in arrays]
    assert count_computed([*images, arrays[0].reshape(10, 40, 3)], "training") == 1


def test_no_retention_leaves_the_cache_untouched(paths, cache):
    assert count_computed(paths, None) == 8
    assert not cache.exists()


def test_unwritable_cache_and_unreadable_sources_stop_nothing(paths, cache):
    cache.touch()
    features = OnDemandFeatures(ThumbnailExtractor())
    missing, row, text = features.iter_in_parallel([cache / "missing.jpg", paths[0], b"text"])
    assert isinstance(missing, UnreadableImageError)
    assert isinstance(text, UnreadableImageError)
    assert row.shape == (16, 16, 3)
