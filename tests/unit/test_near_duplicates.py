import operator
import os
import shutil
from pathlib import Path
from random import Random

import numpy as np
import pytest
from PIL import Image, ImageOps
from threadpoolctl import threadpool_limits

from benchmarks.copies import EDITS, crop_image, encode_jpeg
from scenelab.datasets.demo import SCENES, draw_scene
from scenelab.datasets.duplicates import detection, index, perceptual_hash, thumbnails
from scenelab.datasets.duplicates.search import NearDuplicateSearch, NeighborTable
from scenelab.datasets.manifest import find_non_independent_classes
from scenelab.datasets.prepare import prepare_dataset
from scenelab.datasets.splits import find_connected_components
from scenelab.errors import ScenelabError
from scenelab.params import SplitParams
from tests.projects import draw_dataset


@pytest.fixture(params=["exhaustive", "inverted file"])
def each_index(request, monkeypatch):
    """Runs a test with each index, whatever the dataset's size."""
    if request.param == "inverted file":
        monkeypatch.setattr(index, "MAX_EXHAUSTIVE_SIZE", 0)
        monkeypatch.setattr(detection, "_run_in_child_process", operator.call)


def plant_near_duplicate(path, edit, output_path=None):
    output_path = output_path or path.with_stem(f"{path.stem}-{edit.__name__}")
    edit(Image.open(path), Random(path.stem)).save(output_path)


def draw_dataset_of_pairs(root):
    """Give each image one near-duplicate, with every kind of edit in both classes."""
    for path in sorted(draw_dataset(root, numbers=range(len(EDITS))).glob("*/*")):
        plant_near_duplicate(path, EDITS[int(path.stem)])
    return root


def write_noisy_frames(directory, prefix, image, frame_count):
    random = np.random.default_rng(list(str(directory.parts[-2:]).encode()))
    directory.mkdir(parents=True, exist_ok=True)
    for number in range(frame_count):
        pixels = np.asarray(image) + random.integers(-4, 5, np.shape(image))
        frame = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
        frame.save(directory / f"{prefix}{number}.jpg")


def make_thumbnail_array(image):
    pixels = np.frombuffer(thumbnails.make_thumbnail(encode_jpeg(image)), np.uint8)
    return pixels.reshape(thumbnails.THUMBNAIL_SIZE, -1)


def find_pairs(images):
    search = NearDuplicateSearch(np.array(images))
    return search.link_clusters(
        search.find_neighbors(NeighborTable.create_empty(0), np.zeros(0, int))
    )


@pytest.mark.usefixtures("each_index")
def test_near_duplicates_share_a_split_and_a_fold(tmp_path):
    draw_dataset_of_pairs(tmp_path)
    for seed in range(3):
        dataset = prepare_dataset(tmp_path, SplitParams(), seed)
        assignments = {s.path: (s.split, dataset.folds.get(s.path)) for s in dataset.samples}
        assert len(assignments) == 2 * len(dataset.duplicate_pairs) == 4 * len(EDITS)
        for path, other, finding, _ in dataset.duplicate_pairs:
            assert (path.split("-")[0], finding) == (other.removesuffix(".jpg"), "copy")
            assert assignments[path] == assignments[other]
            assert dataset.groups[path].cluster == dataset.groups[other].cluster != ""


def test_predefined_split_drops_the_training_near_duplicate_unless_disabled(tmp_path):
    draw_dataset(tmp_path / "train")
    draw_dataset(tmp_path / "test", numbers=[8])
    plant_near_duplicate(tmp_path / "test/city/8.jpg", crop_image, tmp_path / "train/city/leak.jpg")
    assert prepare_dataset(tmp_path, SplitParams(), 0).skipped == [
        ("train/city/leak.jpg", "a near-duplicate of the test image test/city/8.jpg")
    ]
    assert len(prepare_dataset(tmp_path, SplitParams(near_copies=False), 0).samples) == 11


def test_label_conflict_drops_identical_files_but_not_near_duplicates(tmp_path):
    shutil.copy(draw_dataset(tmp_path) / "city/0.jpg", tmp_path / "forest/same.jpg")
    plant_near_duplicate(tmp_path / "city/1.jpg", crop_image, tmp_path / "forest/near.jpg")
    dataset = prepare_dataset(tmp_path, SplitParams(), 0)
    assert [path for path, _ in dataset.skipped] == ["city/0.jpg", "forest/same.jpg"]
    assert len(dataset.samples) == 8
    assert [pair[:3] for pair in dataset.duplicate_pairs] == [
        ("city/0.jpg", "forest/same.jpg", "conflict"),
        ("city/1.jpg", "forest/near.jpg", "conflict"),
    ]


@pytest.mark.usefixtures("each_index")
def test_same_class_and_blank_images_are_not_near_duplicates(tmp_path):
    draw_dataset(tmp_path, SCENES, range(16))
    for grey in range(0, 256, 50):
        Image.new("L", (64, 64), grey).save(tmp_path / f"city/blank{grey}.png")
    assert prepare_dataset(tmp_path, SplitParams(), 0).duplicate_pairs == []


def test_border_hides_no_near_duplicate_and_creates_none(tmp_path):
    def add_border(image, _):
        return ImageOps.pad(image, (300, 300))

    plant_near_duplicate(draw_dataset(tmp_path) / "city/0.jpg", add_border)
    for seed in range(6):
        noise = np.random.default_rng(seed).integers(60, 64, (100, 100), np.uint8)
        ImageOps.expand(Image.fromarray(noise), 8, 255).save(tmp_path / f"forest/{seed}.png")
    pairs = prepare_dataset(tmp_path, SplitParams(), 0).duplicate_pairs
    assert [pair.other for pair in pairs] == ["city/0.jpg"]


def test_burst_with_a_camera_shift_stays_on_one_side(tmp_path):
    for label in ("city", "forest"):
        for clip in range(3):
            scene = draw_scene(label, clip)
            for shift in (0, 5):
                view = scene.crop((shift, 0, scene.width - 5 + shift, scene.height)).reduce(2)
                write_noisy_frames(tmp_path / label, f"{clip}-{shift}-", view, 9)
    dataset = prepare_dataset(tmp_path, SplitParams(), 0)
    clip_assignments = {
        (s.path.split("-")[0], s.split, dataset.folds.get(s.path), dataset.groups[s.path].cluster)
        for s in dataset.samples
    }
    assert len(clip_assignments) == 6
    assert sum(sample.split == "test" for sample in dataset.samples) == 36


@pytest.mark.usefixtures("each_index")
@pytest.mark.parametrize("frame_count", [1, 9, 20])
def test_clusters_are_independent_of_their_size(frame_count):
    scene = draw_scene("city", 0)
    views = [scene.crop((shift, 0, scene.width - 10 + shift, scene.height)) for shift in (0, 5, 10)]
    views.append(draw_scene("city", 1))
    frames = np.repeat([make_thumbnail_array(view) for view in views], frame_count, axis=0)
    roots = find_connected_components(find_pairs(frames))
    cluster_ids = [roots.get(row, row) for row in range(len(frames))]
    assert cluster_ids == [0] * 3 * frame_count + [3 * frame_count] * frame_count


@pytest.mark.parametrize("splits", [[""], ["train", "test"]])
def test_fixed_camera_is_split_and_reported_as_not_independent(tmp_path, splits):
    for label, colour in (("open", "white"), ("shut", "black")):
        view = draw_scene("city", 0).reduce(2)
        view.paste(colour, (50, 45, 55, 55))
        for split in splits:
            write_noisy_frames(tmp_path / split / label, "", view, 12)
    dataset = prepare_dataset(tmp_path, SplitParams(), 0)
    assert dataset.samples == prepare_dataset(tmp_path, SplitParams(near_copies=False), 0).samples
    assert "fixed camera" in dataset.format_summary()
    assert find_non_independent_classes(dataset.samples, dataset.groups) == ["open", "shut"]


def test_single_cluster_class_is_the_only_one_reported_as_not_independent(tmp_path):
    write_noisy_frames(draw_dataset(tmp_path) / "camp", "", draw_scene("campsite", 0).reduce(2), 12)
    dataset = prepare_dataset(tmp_path, SplitParams(), 0)
    assert find_non_independent_classes(dataset.samples, dataset.groups) == ["camp"]
    assert dataset.format_summary().endswith("no estimate for new images, for: camp")


def test_small_class_of_one_images_near_duplicates_stays_untested(tmp_path):
    for path in sorted(draw_dataset(tmp_path).glob("city/*"))[1:]:
        path.unlink()
    for edit in EDITS[:5]:
        plant_near_duplicate(tmp_path / "city/0.jpg", edit)
    dataset = prepare_dataset(tmp_path, SplitParams(), 0)
    assert {sample.split for sample in dataset.samples if sample.label == "city"} == {"train"}
    assert "No test image, so no score, for: city" in dataset.format_summary()


@pytest.mark.usefixtures("each_index")
def test_incremental_search_verifies_only_changes_and_equals_a_fresh_one(
    tmp_path, cache, monkeypatch
):
    root = draw_dataset_of_pairs(tmp_path / "images")
    original = prepare_dataset(root, SplitParams(), 0)
    verified_pairs = []
    compute_similarity = perceptual_hash.compute_aligned_similarity

    def record_pair(*arguments):
        verified_pairs.append(arguments)
        return compute_similarity(*arguments)

    monkeypatch.setattr(perceptual_hash, "compute_aligned_similarity", record_pair)
    with monkeypatch.context() as patch:
        patch.delattr(thumbnails, "read_image")
        assert prepare_dataset(root, SplitParams(), 0) == original
    assert not verified_pairs

    (root / "city/0.jpg").unlink()
    plant_near_duplicate(root / "forest/1.jpg", crop_image)
    updated = prepare_dataset(root, SplitParams(), 0)
    assert 0 < len(verified_pairs) <= 6
    assert updated.duplicate_pairs != original.duplicate_pairs
    for entry in filter(Path.is_file, cache.glob("datasets-*/**/*")):
        entry.write_bytes(entry.read_bytes()[:-9])
    verified_pairs.clear()
    assert prepare_dataset(root, SplitParams(), 0) == updated
    assert len(verified_pairs) > 6


def test_inverted_file_returns_matches_and_few_others_in_any_order_or_batch(monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (1000, 32, 32), np.uint8)
    descriptors = perceptual_hash.compute_descriptors(noise, np.array([perceptual_hash.NO_CROP]))
    descriptors = descriptors[:, 0]
    queries = perceptual_hash.compute_descriptors(noise[:20])
    exhaustive = list(index.ExhaustiveIndex(descriptors).find_candidates(queries))
    forward = list(index.InvertedFileIndex(descriptors, 8192).find_candidates(queries))
    monkeypatch.setattr(index, "MAX_SCAN_SIZE", 500)
    backward = list(index.InvertedFileIndex(descriptors[::-1], 8192).find_candidates(queries))
    for row in range(len(queries)):
        assert {row} <= set(forward[row]) == set(999 - backward[row]) <= set(exhaustive[row])
    assert sum(map(len, forward)) < sum(map(len, exhaustive)) / 4


def test_inverted_file_restores_the_hosts_openmp_thread_count():
    import faiss

    noise = np.random.default_rng(0).integers(0, 256, (20, 32, 32), np.uint8)
    queries = perceptual_hash.compute_descriptors(noise)
    with threadpool_limits(3, "openmp"):
        list(index.InvertedFileIndex(queries[:, 0], 256).find_candidates(queries))
        assert faiss.omp_get_max_threads() == 3


def test_large_search_runs_in_a_child_process(tmp_path, monkeypatch):
    plant_near_duplicate(draw_dataset(tmp_path, numbers=[0]) / "city/0.jpg", crop_image)
    monkeypatch.setattr(index, "MAX_EXHAUSTIVE_SIZE", 0)
    monkeypatch.delattr(perceptual_hash, "compute_aligned_similarity")  # Only in this process.
    assert len(prepare_dataset(tmp_path, SplitParams(), 0).duplicate_pairs) == 1
    with pytest.raises(ScenelabError, match="search failed, since a worker process ended"):
        detection._run_in_child_process(os._exit, 1)


def test_border_shortcut_changes_no_thumbnail(monkeypatch):
    scene = draw_scene("city", 0)
    images = [scene, ImageOps.expand(scene, 20, "white"), ImageOps.expand(scene, (0, 30))]
    images += [ImageOps.expand(scene, (30, 0), "grey"), Image.new("L", (5, 3))]
    expected = [thumbnails.make_thumbnail(image) for image in images]
    monkeypatch.setattr(thumbnails, "_may_have_border", lambda image: True)
    assert [thumbnails.make_thumbnail(image) for image in images] == expected


def test_cell_count_bounds_the_cell_size_by_the_square_root_of_the_image_count():
    assert index.select_cell_count(10_000) == 0
    for image_count in (10_001, 300_000, 10**6, 10**8):
        assert image_count / index.select_cell_count(image_count) <= image_count**0.5 / 12
