"""The record of labels that `predict --sort` gave and nobody has checked."""

import os
import shutil

import pytest

from scenelab.cli.prediction.sorting import HISTORY_FILE_NAME, ImageSorter
from scenelab.datasets.duplicates.label_copies import merge_labels
from scenelab.datasets.listing import read_labelled_samples
from scenelab.datasets.prepare import prepare_dataset
from scenelab.datasets.provenance import find_unchecked_paths
from scenelab.files import hash_file
from scenelab.model import Prediction
from scenelab.params import SplitParams
from tests.commands import BOW_MODEL_PATH, invoke_command
from tests.projects import draw_dataset

ALL_PATHS = {"city/a.jpg", "city/b.jpg", "sea/c.jpg", "sea/d.jpg"}


def sort_files(root, labels_by_name, task="multiclass"):
    """Sort a file of unique content for each name. A multi-label value is a list."""
    sorter = ImageSorter(root, ["city", "sea", "a/b"], task)
    for name, label in labels_by_name.items():
        path = root.with_name(name)
        path.write_bytes(os.urandom(16))
        if task == "multilabel":
            prediction = Prediction(";".join(label) or "none", 1, [], labels=label)
        else:
            prediction = Prediction(label, 1, [])
        sorter.copy_image(path, prediction)


def find_unchecked(root):
    samples = read_labelled_samples(root, SplitParams()).samples
    samples = [sample._replace(sha256=hash_file(root / sample.path)) for sample in samples]
    return find_unchecked_paths(root, samples)


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "sorted"
    sort_files(root, {"a.jpg": "city", "b.jpg": "city", "c.jpg": "sea", "d.jpg": "sea"})
    return root


def test_moved_and_added_images_are_checked(root):
    assert find_unchecked(root) == ALL_PATHS
    (root / "sea/c.jpg").unlink()
    (root / "city/a.jpg").rename(root / "sea/c.jpg")
    (root / "city/own.jpg").write_bytes(b"own")
    assert find_unchecked(root) == {"city/b.jpg", "sea/d.jpg"}


def test_record_survives_moving_the_root_and_deleting_the_history(root, tmp_path):
    (root / HISTORY_FILE_NAME).unlink()
    assert find_unchecked(root.rename(tmp_path / "moved")) == ALL_PATHS


def test_record_survives_merging_class_directories_into_another_dataset(root, tmp_path):
    sort_files(tmp_path / "batch", {"e.jpg": "city"})
    shutil.copytree(tmp_path / "batch/city", root / "city", dirs_exist_ok=True)
    assert find_unchecked(root) == {*ALL_PATHS, "city/e.jpg"}


def test_record_survives_rearranging_into_splits(root):
    for path, split in zip(sorted(ALL_PATHS), ["train", "test"] * 2, strict=True):
        os.renames(root / path, root / split / path)
    for name in ("city", "sea"):
        shutil.rmtree(root / name)
    assert len(find_unchecked(root)) == 4
    invoke_command("confirm", root / "test")
    assert find_unchecked(root) == {"train/city/a.jpg", "train/sea/c.jpg"}


def test_renaming_a_class_or_editing_a_file_checks_no_label(root):
    (root / "city").rename(root / "town")
    (root / "sea/c.jpg").write_bytes(b"resized")
    (root / "sea/d.jpg").rename(root / "sea/renamed.jpg")
    assert find_unchecked(root) == {"town/a.jpg", "town/b.jpg", "sea/c.jpg", "sea/renamed.jpg"}
    invoke_command("confirm", root)
    assert find_unchecked(root) == set()


def test_confirm_covers_only_its_arguments_and_no_later_batch(root, monkeypatch):
    monkeypatch.chdir(root / "sea")
    assert "3 of 3 images" in invoke_command("confirm", "../city", "c.jpg").stdout
    assert find_unchecked(root) == {"sea/d.jpg"}
    sort_files(root, {"e.jpg": "city"})
    assert "2 of 5 images" in invoke_command("confirm", root).stdout
    assert list(root.rglob(".scenelab-unchecked*")) == []


def test_confirm_with_a_missing_path_changes_nothing(root):
    result = invoke_command("confirm", root / "city", root / "typo", status=1)
    assert "typo doesn't exist" in result.stderr
    assert find_unchecked(root) == ALL_PATHS


def test_incomplete_line_in_a_record_is_ignored(root):
    for path in root.rglob(".scenelab-unchecked*"):
        path.write_text(path.read_text() + '["0a')
    assert find_unchecked(root) == ALL_PATHS


def test_adding_or_removing_a_copy_checks_a_label_set(tmp_path):
    root = tmp_path / "sorted"
    labels = {"a.jpg": ["sea", "a/b"], "b.jpg": ["sea", "city"], "c.jpg": ["sea"], "d.jpg": []}
    sort_files(root, labels, "multilabel")
    (root / "city/b.jpg").unlink()
    shutil.copy(root / "sea/c.jpg", root / "city")
    samples = read_labelled_samples(root, SplitParams(), "multilabel").samples
    samples = [sample._replace(sha256=hash_file(root / sample.path)) for sample in samples]
    merged_labels = merge_labels(samples)
    samples = [s._replace(label=merged_labels.get(s.path, s.label)) for s in samples]
    unchecked_paths = find_unchecked_paths(root, samples)
    assert {s.label for s in samples if s.path in unchecked_paths} == {"a-b;sea", "none"}


def test_prepare_finds_the_labels_of_predict_sort(tmp_path):
    root = tmp_path / "sorted"
    invoke_command("predict", BOW_MODEL_PATH, draw_dataset(tmp_path / "new"), "--sort", root)
    invoke_command("confirm", root / "city")
    dataset = prepare_dataset(root, SplitParams(near_copies=False), 0, corrections_path=None)
    expected = {sample.path for sample in dataset.samples if sample.label != "city"}
    assert expected
    assert set(dataset.unchecked_paths) == expected
