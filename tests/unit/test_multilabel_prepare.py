"""Preparing multi-label datasets, and correcting their labels."""

import shutil

import pytest

from scenelab.datasets.duplicates import leaks
from scenelab.datasets.manifest import Sample
from scenelab.datasets.prepare import prepare_dataset
from scenelab.datasets.task_detection import detect_task
from scenelab.errors import ParameterRequiredError, ScenelabError
from scenelab.params import SplitParams
from tests.dataset_files import write_noise_images

CELLS = ["1,1", "1,0", "0,1", "0,0", "1,", "1,1", "0,1", "0,0"]


def prepare_multilabel(root, corrections="", classes=()):
    file = root.parent / "corrections.csv"
    file.write_text(f"path,label\n{corrections}")
    return prepare_dataset(root, SplitParams(), 0, classes, file, "multilabel")


def get_labels(dataset):
    return {sample.path: sample.label for sample in dataset.samples}


@pytest.fixture
def table_root(tmp_path):
    root = write_noise_images(tmp_path / "images", [f"{number}.png" for number in range(9)])
    rows = [f"{number}.png,{cells}" for number, cells in enumerate(CELLS)]
    (root / "labels.csv").write_text("\n".join(["path,sea,sun", *rows]))
    return root


@pytest.fixture
def directory_root(tmp_path):
    """Images 0 to 2 are in both sea/ and sun/."""
    paths = [
        f"{name}/{number}.png" for number, name in enumerate(["sea"] * 6 + ["sun", "none"] * 2)
    ]
    root = write_noise_images(tmp_path / "images", paths)
    for number in range(3):
        shutil.copy(root / f"sea/{number}.png", root / "sun")
    return root


def test_summary_counts_labels_none_and_blank_cells(table_root):
    assert prepare_multilabel(table_root).format_summary().splitlines()[:4] == [
        "6 training and 2 test images with 2 labels; 1 skipped",
        "Labels: sea (4), sun (4)",
        "Images with several labels: 2; with none: 2",
        "Not labelled, so left out of that label's loss and metrics: sun (1)",
    ]


def test_copies_in_several_directories_become_one_sample(directory_root):
    assert detect_task(directory_root, SplitParams()) == "multilabel"
    dataset = prepare_multilabel(directory_root)
    labels = get_labels(dataset)
    assert len(labels) == 10
    assert (labels["sea/0.png"], labels["sea/3.png"]) == ("sea;sun", "sea")
    assert labels["none/7.png"] == "none"
    assert dataset.skipped[0] == ("sun/0.png", "a copy for another label, merged with sea/0.png")
    assert dataset.duplicate_pairs == []


def test_multiclass_task_refuses_a_directory_for_each_label(directory_root, tmp_path):
    with pytest.raises(ParameterRequiredError, match=r"3 images .* `task: multilabel`") as error:
        prepare_dataset(directory_root, SplitParams(), 0)
    assert error.value.settings == {"task": "multilabel"}
    (tmp_path / "resolved.csv").write_text("path,label\nsea/0.png,sea")
    dataset = prepare_dataset(directory_root, SplitParams(), 0, (), tmp_path / "resolved.csv")
    assert len(dataset.skipped) == 4


def test_copy_under_none_is_a_conflict(directory_root):
    shutil.copy(directory_root / "sea/3.png", directory_root / "none")
    assert (
        get_labels(prepare_multilabel(directory_root))
        .keys()
        .isdisjoint(["sea/3.png", "none/3.png"])
    )


def test_correction_applies_to_every_copy(directory_root):
    labels = get_labels(prepare_multilabel(directory_root, "sun/0.png,-sea\nsea/1.png,"))
    assert labels["sea/0.png"] == "sun"
    assert labels.keys().isdisjoint(["sun/0.png", "sea/1.png", "sun/1.png"])


@pytest.mark.parametrize(
    ("rows", "path", "expected"),
    [
        ("1.png,Sun; sea", "1.png", "sea;sun"),
        ("1.png,None", "1.png", "none"),
        ("1.png,+sun", "1.png", "sea;sun"),
        ("1.png,'+sun\n1.png,-sea", "1.png", "sun"),
        ("1.png,-sea", "1.png", "none"),
        ("1.png,?sea", "1.png", "none;?sea"),
        ("1.png,+hill", "1.png", "hill;sea"),
        ("4.png,-sun", "4.png", "sea"),
        ("8.png,+sun", "8.png", "sun;?hill;?sea"),
    ],
)
def test_correction_sets_adds_or_removes_labels(table_root, rows, path, expected):
    dataset = prepare_multilabel(table_root, rows, classes=["hill"])
    assert get_labels(dataset)[path] == expected
    assert [(item.path, item.label) for item in dataset.corrected] == [(path, expected)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1.png,+sunn", "did you mean 'sun'"),
        ("1.png,sea;+sun", "either all of its labels, or only edits"),
        ("1.png,none;sea", "no label applies"),
        ("1.png,+sun\n1.png,-sun", "contradictory edits"),
        ("1.png,sun\n1.png,sea", "twice"),
        ("1.png,\n1.png,+sun", "both excluded and edited"),
        ("1.png,#NAME?", "spreadsheet"),
    ],
)
def test_invalid_correction_is_refused(table_root, rows, message):
    with pytest.raises(ScenelabError, match=message):
        prepare_multilabel(table_root, rows)


def test_summary_names_labels_that_training_cannot_learn(tmp_path):
    root = write_noise_images(tmp_path / "images", ["0.png", "1.png", "2.png"])
    table = "path,label,split\n0.png,sea;sky,train\n1.png,sky,train\n2.png,rare;sea,test"
    (root / "labels.csv").write_text(table)
    dataset = prepare_multilabel(root)
    assert get_labels(dataset)["2.png"] == "sea"
    assert "unless `classes` lists them: rare" in dataset.format_summary()
    assert "No training image is known to lack: sky" in dataset.format_summary()
    assert get_labels(prepare_multilabel(root, classes=["rare"]))["2.png"] == "rare;sea"


def test_burst_that_is_all_of_a_label_stays_on_one_side(table_root):
    with (table_root / "labels.csv").open("w") as table:
        table.write("path,label\n" + "".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(8)))
        for number in range(10):
            content = (table_root / "8.png").read_bytes() + bytes(number)
            (table_root / f"burst{number}.png").write_bytes(content)
            table.write(f"burst{number}.png,a;rare\n")
    samples = prepare_multilabel(table_root).samples
    assert {sample.split for sample in samples if "rare" in sample.label} == {"train"}


@pytest.mark.parametrize(
    ("other_label", "is_conflict"), [("sea;sun", False), ("none;?sea", False), ("sun", True)]
)
def test_duplicates_conflict_only_in_labels_that_both_have_labelled(other_label, is_conflict):
    samples = [
        Sample("a.jpg", "sea;?sun", "train", "0"),
        Sample("b.jpg", other_label, "train", "0"),
    ]
    assert bool(leaks.find_conflicting_files(samples)) == is_conflict
    (pair,) = leaks.list_duplicate_pairs(samples, [])
    assert (pair.finding == "conflict") == is_conflict
