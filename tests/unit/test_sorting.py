"""`scenelab predict --sort`. Sorting never decodes a file, so most "images" here are text."""

import os
import shutil

import pytest

from scenelab.cli.prediction import class_directories, sorting
from scenelab.cli.prediction.sorting import HISTORY_FILE_NAME, ImageSorter
from scenelab.datasets.listing import read_labelled_samples
from scenelab.errors import ScenelabError
from scenelab.files import hash_file
from scenelab.model import Prediction
from scenelab.params import SplitParams
from tests.commands import BOW_MODEL_PATH, invoke_command
from tests.projects import draw_dataset


def list_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def write_files(directory, names):
    """Write a file with unique content for each name, and return the paths."""
    paths = [directory / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(16))
    return paths


def write_dataset(root, directories):
    write_files(root, [f"{name}/old{index}.jpg" for name in directories for index in range(2)])


def sort_one_image_each(root, labels):
    """Sort a new file `new.jpg` under each label. The label None stands for unknown."""
    sorter = ImageSorter(root, [label for label in labels if label])
    for label in labels:
        (path,) = write_files(root.parent, ["input/new.jpg"])
        decision = "review" if label else "unknown"
        sorter.copy_image(path, Prediction(label, 1, [], decision=decision))


def read_labels(root):
    samples = read_labelled_samples(root, SplitParams()).samples
    return {sample.path: sample.label for sample in samples}


def test_second_run_undoes_no_move_or_deletion(tmp_path):
    inputs = draw_dataset(tmp_path, ["city"], [0, 1, 2])
    shutil.copy(inputs / "city/1.jpg", inputs / "0.jpg")
    root = inputs / "sorted"
    arguments = ("predict", BOW_MODEL_PATH, inputs, "--sort", root)
    assert "0 accepted, 4 to review, 0 unknown" in invoke_command(*arguments).stderr
    assert list_files(root) == ["city/0 (2).jpg", "city/0.jpg", "city/1.jpg", "city/2.jpg"]

    (root / "city/2.jpg").unlink()
    (root / "city").rename(root / "town")
    expected_files = list_files(inputs)
    summary = invoke_command(*arguments).stderr
    assert list_files(inputs) == expected_files
    assert "Copied 0 images" in summary
    assert "Skipped 1 whose copies were deleted" in summary

    (root / HISTORY_FILE_NAME).unlink()
    assert "Copied 1 images" in invoke_command(*arguments).stderr


def test_unsafe_labels_stay_inside_the_root_and_unknown_is_no_class(tmp_path):
    root = tmp_path / "sorted"
    for _ in range(2):
        sort_one_image_each(root, ["../up", "a/b", "A-B", "unknown", "Type: A", None])
    labels = sorted(read_labels(root).values())
    assert labels == sorted(2 * ["_..-up", "a-b", "A-B (2)", "unknown", "Type: A"])
    assert len(list_files(root / "unknown (2)")) == 2


def test_characters_that_the_file_system_rejects_are_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(class_directories, "_can_create_directory", lambda root, name: False)
    sort_one_image_each(tmp_path / "sorted", ["Type: A", "etc."])
    assert list_files(tmp_path / "sorted") == ["Type- A/new.jpg", "etc-/new.jpg"]


@pytest.mark.parametrize(
    ("existing_directories", "expected_directories"),
    [
        (["Type: A", "Type: B"], {"Type: A": "Type: A", "Type: C": "Type: C"}),
        (["Type: A", "Type- A", "other"], {"Type: A": "Type: A"}),
        (["Type- A", "other"], {"Type: A": "Type- A"}),
        (["Living room", "kitchen/day1"], {"living_room": "Living room", "kitchen": "kitchen"}),
        (
            ["d/desert/sand", "b/beach", "k/kitchen"],
            {"desert/sand": "d/desert/sand", "beach": "b/beach", "lake/natural": "l/lake/natural"},
        ),
        (
            ["train/city", "train/forest", "test/city", "test/forest"],
            {"city": "train/city", "lake": "train/lake"},
        ),
        (
            ["city/train", "forest/train", "city/test", "forest/test"],
            {"city": "city/train", "lake": "lake/train"},
        ),
        (["archive/city", "archive/forest"], {"city": "archive/city", "lake": "archive/lake"}),
    ],
    ids=["colon", "twin", "portable", "spelling", "places", "splits", "inner splits", "wrapper"],
)
def test_sorting_into_a_dataset_follows_its_layout_and_relabels_nothing(
    tmp_path, existing_directories, expected_directories
):
    root = tmp_path / "dataset"
    write_dataset(root, existing_directories)
    old_labels = read_labels(root)
    sort_one_image_each(root, [*expected_directories, None])
    new_labels = read_labels(root)
    assert old_labels.items() <= new_labels.items()
    expected_paths = {f"{directory}/new.jpg" for directory in expected_directories.values()}
    assert new_labels.keys() - old_labels.keys() == expected_paths


@pytest.mark.parametrize(
    ("directories", "table"),
    [
        (["images"], "path,label\nimages/old0.jpg,beach\nimages/old1.jpg,desert/sand\n"),
        (["images"], "this is no table"),
        (["d/desert/sand"], None),
        (["f/forest", "k/kitchen"], None),
        (["desert/sand", "desert/rock", "beach"], None),
    ],
    ids=["label table", "unreadable table", "one nested class", "other classes", "nested"],
)
def test_sorting_is_refused_before_copying_if_labels_would_be_wrong(tmp_path, directories, table):
    root = tmp_path / "dataset"
    write_dataset(root, directories)
    if table:
        (root / "labels.csv").write_text(table)
    expected_paths = sorted(root.rglob("*"))
    with pytest.raises(ScenelabError, match="Nothing was copied"):
        sort_one_image_each(root, ["desert/sand", "beach"])
    assert sorted(root.rglob("*")) == expected_paths


def test_longest_file_names_and_labels_are_copied(tmp_path):
    label = "😀" * 80
    names = [f"{'a' * 217}.jpg", f"{'é' * 125}a.jpg"]
    paths = write_files(tmp_path / "a", names) + write_files(tmp_path / "b", names)
    sorter = ImageSorter(tmp_path / "sorted", [label])
    for path in paths:
        sorter.copy_image(path, Prediction(label, 1, [], decision="accept"))
    copies = list(tmp_path.glob("sorted/*/*.jpg"))
    assert {path.read_bytes() for path in copies} == {path.read_bytes() for path in paths}
    assert set(names) <= {path.name for path in copies}


def test_existing_files_of_equal_size_are_each_read_once(tmp_path, monkeypatch):
    existing_paths = write_files(tmp_path / "sorted/city", [f"{i}.jpg" for i in range(30)])
    input_paths = write_files(tmp_path / "input", [f"{i}.jpg" for i in range(10)])
    opened_paths = []

    def record_hash(path):
        opened_paths.append(path)
        return hash_file(path)

    monkeypatch.setattr(sorting, "hash_file", record_hash)
    sorter = ImageSorter(tmp_path / "sorted", ["city"])
    for path in input_paths:
        sorter.copy_image(path, Prediction("city", 1, [], decision="accept"))
    assert sorter.copied_count == 10
    assert [opened_paths.count(path) for path in existing_paths] == [1] * 30
