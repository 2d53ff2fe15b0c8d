import shutil
from functools import partial

import h5py
import numpy as np
import pytest
from PIL import Image

from scenelab.errors import ScenelabError
from scenelab.extraction import executor, loader
from scenelab.extraction.fingerprint import run_probes
from scenelab.extraction.run import extract_dataset, open_dataset_features
from scenelab.images import uses_white_level
from scenelab.storage import features, file_digests
from scenelab.storage.cache import get_kind_directory
from tests.projects import draw_dataset
from tests.thumbnail_extractor import ThumbnailExtractor, list_samples

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def dataset(tmp_path):
    return draw_dataset(tmp_path / "dataset")


@pytest.fixture
def extract_and_count(capsys):
    """Extracts a dataset, and returns the number of images that were not cached."""

    def count_uncached_images(dataset, output_path, create_extractor=ThumbnailExtractor):
        extract_dataset(create_extractor, dataset, list_samples(dataset), output_path)
        return int(capsys.readouterr().out.split()[0])

    return count_uncached_images


def test_only_new_content_is_computed(dataset, tmp_path, extract_and_count):
    output_path = tmp_path / "features.h5"
    assert extract_and_count(dataset, output_path) == 8
    cold_bytes = output_path.read_bytes()
    assert extract_and_count(shutil.copytree(dataset, tmp_path / "copy"), output_path) == 0
    assert output_path.read_bytes() == cold_bytes

    (dataset / "city/0.jpg").rename(dataset / "forest/relabelled.jpg")
    draw_dataset(dataset, ["city"], [98, 99])
    (dataset / "city/98.jpg").replace(dataset / "city/1.jpg")
    assert extract_and_count(dataset, output_path) == 2


def test_damaged_entries_are_recomputed(dataset, tmp_path, extract_and_count):
    extract_and_count(dataset, tmp_path / "expected.h5")
    for entry in get_kind_directory("features").glob("*/*.records"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert extract_and_count(dataset, tmp_path / "actual.h5") == 1
    assert (tmp_path / "actual.h5").read_bytes() == (tmp_path / "expected.h5").read_bytes()


def test_white_level_is_in_the_cache_key_of_16_bit_files_only(dataset, tmp_path, extract_and_count):
    Image.fromarray(np.full((20, 20), 4000, np.uint16)).save(dataset / "city/16-bit.png")
    output_path = tmp_path / "features.h5"
    for white_level, expected_count, expected_value in [
        (4095, 9, 249),
        (16383, 1, 62),
        (None, 1, 249),
        (16383, 0, 62),
    ]:
        create_extractor = partial(ThumbnailExtractor, white_level=white_level)
        assert extract_and_count(dataset, output_path, create_extractor) == expected_count
        with h5py.File(output_path) as file:
            row_index = list(file["paths"].asstr()).index("city/16-bit.png")
            assert file["features"][row_index].mean() == expected_value


def test_probes_cover_an_extractors_16_bit_reading_but_not_its_white_level():
    class EditedExtractor(ThumbnailExtractor):
        def read_image(self, source):
            image = super().read_image(source)
            return image.rotate(180) if uses_white_level(source) else image

    expected_digest = run_probes(ThumbnailExtractor()).pixel_digest
    extractor = ThumbnailExtractor(white_level=1023)
    assert run_probes(extractor).pixel_digest == expected_digest
    assert extractor.white_level == 1023
    assert run_probes(EditedExtractor()).pixel_digest != expected_digest


def test_file_changed_after_prepare_stops_the_run(dataset, tmp_path):
    samples = list_samples(dataset)
    shutil.copy(dataset / "city/0.jpg", dataset / "forest/0.jpg")
    with pytest.raises(ScenelabError, match=r"forest/0\.jpg has changed"):
        extract_dataset(ThumbnailExtractor, dataset, samples, tmp_path / "output/features.h5")
    assert not any((tmp_path / "output").iterdir())


def test_file_with_a_current_digest_is_not_hashed_again(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(file_digests, "MIN_FILE_AGE_NS", -(10**9))
    samples = list_samples(dataset)
    paths = [dataset / sample.path for sample in samples]
    digests = {path: file_digests.read_with_digest(path)[1] for path in paths}
    file_digests.FileDigestStore().put_many(digests)
    with monkeypatch.context() as patch:
        patch.setattr(file_digests, "hashlib", None)
        extract_dataset(ThumbnailExtractor, dataset, samples[:4], tmp_path / "features.h5")

    shutil.copy(paths[0], paths[-1])
    with pytest.raises(ScenelabError, match="has changed"):
        extract_dataset(ThumbnailExtractor, dataset, samples, tmp_path / "features.h5")


def test_cache_view_equals_the_feature_file_even_after_pruning(dataset, tmp_path, cache):
    samples, rows = list_samples(dataset), np.array([5, 0, 5, 7])
    extract_dataset(ThumbnailExtractor, dataset, samples, tmp_path / "features.h5")
    with (
        features.open_features(tmp_path / "features.h5", samples) as expected,
        open_dataset_features(ThumbnailExtractor, dataset, samples) as actual,
    ):
        assert (actual.shape, actual.identity) == (expected.shape, expected.identity)
        np.testing.assert_array_equal(actual[rows], expected[rows], strict=True)
        shutil.rmtree(cache)
        np.testing.assert_array_equal(actual[rows], expected[rows], strict=True)


def test_decoder_processes_give_the_same_file_and_errors(dataset, tmp_path, cache, monkeypatch):
    samples = list_samples(dataset)
    extract_dataset(ThumbnailExtractor, dataset, samples, tmp_path / "threads.h5")
    monkeypatch.setattr(executor, "MIN_IMAGE_COUNT_FOR_PROCESSES", 1)
    monkeypatch.setattr(executor, "get_cpu_count", lambda: 1)
    monkeypatch.setattr(ThumbnailExtractor, "device", "cuda:0")
    monkeypatch.setattr(ThumbnailExtractor, "batch_size", 3)
    shutil.rmtree(cache)
    extract_dataset(ThumbnailExtractor, dataset, samples, tmp_path / "processes.h5")
    assert (tmp_path / "processes.h5").read_bytes() == (tmp_path / "threads.h5").read_bytes()

    (dataset / "city/0.jpg").write_bytes(b"text")
    with pytest.raises(ScenelabError, match=r"city/0\.jpg: not an image"):
        extract_dataset(ThumbnailExtractor, dataset, list_samples(dataset), tmp_path / "out.h5")


def test_batches_of_large_files_are_smaller(dataset, monkeypatch):
    samples = list_samples(dataset)
    assert [len(batch) for batch in loader.iter_batches(dataset, samples, 3)] == [3, 3, 2]
    monkeypatch.setattr(loader, "MAX_BATCH_FILE_BYTES", 1)
    assert list(loader.iter_batches(dataset, samples, 3)) == [[sample] for sample in samples]


def test_small_batches_are_merged_unless_they_are_slow(monkeypatch):
    batches = [[1], [2, 3], [4], [5]]
    assert list(loader.merge_batches(batches, 3)) == [[1, 2, 3], [4, 5]]
    monkeypatch.setattr(loader, "MAX_MERGE_SECONDS", 0)
    assert list(loader.merge_batches(batches, 3)) == batches


def test_feature_file_with_a_missing_row_is_not_written(tmp_path):
    with pytest.raises(ValueError, match="row 1"):
        features.write_features(tmp_path / "features.h5", ["a", "b"], [np.ones(3)], {})
    assert not (tmp_path / "features.h5").exists()


def test_feature_file_of_a_newer_format_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "features.h5"
    with monkeypatch.context() as patch:
        patch.setattr(features, "FORMAT", features.FORMAT + 1)
        features.write_features(path, ["a"], [np.ones(3)], {})
    with pytest.raises(ScenelabError, match="newer scenelab"), features.open_features(path, []):
        pass
