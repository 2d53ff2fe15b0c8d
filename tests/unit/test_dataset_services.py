"""What the commands, the Python API and the labelling page use of `datasets`, besides `prepare`."""

import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps
from typer.testing import CliRunner

from scenelab.cli.app import app
from scenelab.datasets import manifest
from scenelab.datasets.correction_editing import LabelCorrection, update_corrections
from scenelab.datasets.correction_history import guard_against_stale_save
from scenelab.datasets.corrections import CorrectionTable, read_correction_table
from scenelab.datasets.in_memory import prepare_samples
from scenelab.datasets.manifest import Sample
from scenelab.datasets.prepare import prepare_dataset, prepare_evaluation_dataset
from scenelab.datasets.provenance import UncheckedLabelWriter
from scenelab.datasets.validation import ImageValidator
from scenelab.errors import ScenelabError
from scenelab.params import Params, SplitParams
from scenelab.pipeline.prepare import run_prepare
from scenelab.storage import file_digests
from tests.dataset_files import write_noise_images

PATHS = [f"{'sea' if number < 4 else 'sun'}/{number}.png" for number in range(8)]


@pytest.fixture
def root(tmp_path):
    return write_noise_images(tmp_path / "images", PATHS)


def test_duplicates_command_lists_clusters_in_any_directory(root):
    shutil.copy(root / "sea/0.png", root / "=copy.png")
    ImageOps.mirror(Image.open(root / "sea/1.png")).save(root / "sun/mirrored.png")
    (root / "broken.jpg").write_text("text")
    result = CliRunner().invoke(app, ["duplicates", str(root), "--csv"])
    assert result.stdout.split() == [
        *("path,cluster", "'=copy.png,1", "sea/0.png,1", "sea/1.png,2", "sun/mirrored.png,2")
    ]
    assert "broken.jpg: not an image" in result.stderr
    assert "4 of 10 images are in 2 clusters" in result.stderr
    result = CliRunner().invoke(app, ["duplicates", str(root)])
    assert result.stdout.startswith(
        "Cluster 1:\n  =copy.png\n  sea/0.png (same bytes as =copy.png)"
    )


def test_duplicates_command_reports_no_duplicates_and_bad_input(root, tmp_path):
    result = CliRunner().invoke(app, ["duplicates", str(root), "--csv"])
    assert (result.exit_code, result.stdout) == (0, "path,cluster\n")
    (tmp_path / "empty").mkdir()
    for name, message in (("empty", "holds no images"), ("missing", "is not a directory")):
        result = CliRunner().invoke(app, ["duplicates", str(tmp_path / name)])
        assert result.exit_code == 1
        assert message in result.stderr


def test_unchanged_file_is_hashed_once_and_a_changed_one_again(root, monkeypatch):
    monkeypatch.setattr(file_digests, "MIN_FILE_AGE_NS", -(10**9))
    expected = ImageValidator(root).validate_files(PATHS)
    with monkeypatch.context() as patch:
        patch.delattr("scenelab.datasets.validation.read_with_digest")
        assert ImageValidator(root).validate_files(PATHS) == expected
    (root / PATHS[0]).write_bytes(b"")
    assert ImageValidator(root).validate_files(PATHS)[PATHS[0]].error == "empty file"


def test_thumbnails_are_recomputed_if_the_cache_is_cleared_meanwhile(root, cache):
    validator = ImageValidator(root)
    digests = [check.sha256 for check in validator.validate_files(PATHS).values()]
    expected = validator.load_thumbnails(digests)
    assert np.array_equal(validator.load_thumbnails(digests), expected)
    shutil.rmtree(cache)
    assert np.array_equal(validator.load_thumbnails(digests), expected)


def test_evaluation_takes_every_image_and_the_models_spelling(root):
    shutil.rmtree(root / "sun")
    dataset = prepare_evaluation_dataset(root, SplitParams(), classes=["Sea", "Sun"])
    assert [sample[:3] for sample in dataset.samples] == [(p, "Sea", "test") for p in PATHS[:4]]
    assert dataset.format_summary(in_project=False).startswith("4 test images in 1 class;")
    for path in PATHS[:4]:
        (root / path).write_bytes(b"")
    with pytest.raises(ScenelabError, match=r"no labelled image .* empty file"):
        prepare_evaluation_dataset(root, SplitParams())


def test_evaluation_takes_a_predefined_test_split_as_a_project_would(tmp_path, monkeypatch):
    paths = [f"{split}/{path}" for split in ("train", "test") for path in PATHS]
    root = write_noise_images(tmp_path / "images", paths)
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "corrections.csv"
    file.write_text("path,label\ntrain/sea/0.png,sun\ntest/sea/0.png,sun\ntest/sun/4.png,")
    samples = prepare_evaluation_dataset(root, SplitParams()).samples
    assert [sample.split for sample in samples] == ["test"] * 8 + ["train"] * 8
    settings = SplitParams(test_per_class=3)
    expected = prepare_dataset(root, settings, 0).samples
    assert prepare_evaluation_dataset(root, settings, corrections_path=file).samples == expected


def test_in_memory_near_duplicates_share_a_fold(root):
    image = Image.open(root / PATHS[0])
    sources = [*(root / path for path in PATHS), ImageOps.mirror(image), np.asarray(image), b"text"]
    samples = [Sample(str(n), "sea", "train", f"{root} {n}") for n in range(len(sources))]
    dataset = prepare_samples(samples, sources, SplitParams(), 0)
    assert dataset.samples == samples
    assert [path for path, membership in dataset.groups.items() if membership.cluster] == list(
        "089"
    )
    assert dataset.folds["0"] == dataset.folds["8"] == dataset.folds["9"]
    assert [path for path, _ in dataset.skipped] == ["10"]


def test_table_of_a_labelling_in_progress_is_read_as_it_is(root):
    rows = ["path,label,split,note", "sea/0.png,a,,mine", "sea/1.png,b,train", "sea/2.png,a,test"]
    (root / "labels.csv").write_text("\n".join([*rows, "sea/3.png,rare,test"]))
    dataset = prepare_dataset(root, SplitParams(), 0)
    assert [sample[1:3] for sample in dataset.samples] == [
        *(("a", "train"), ("b", "train"), ("a", "test"))
    ]
    assert "no training image yet" in dict(dataset.skipped)["sea/3.png"]


def test_sorted_labels_are_unchecked_until_a_correction_confirms_them(
    root, tmp_path, monkeypatch, capsys
):
    for path in PATHS[:3]:
        sha256 = hashlib.sha256((root / path).read_bytes()).hexdigest()
        UncheckedLabelWriter(root).record_label(root / path, sha256, "sea")
    monkeypatch.chdir(tmp_path)
    corrections = {PATHS[0]: LabelCorrection("sea"), PATHS[1]: LabelCorrection("sun")}
    update_corrections(tmp_path / "corrections.csv", corrections)
    run_prepare(Params(dataset=str(root)), tmp_path)
    assert manifest.read_unchecked_paths(tmp_path / "data/unchecked.csv") == {PATHS[2]}
    assert "agreement, not accuracy" in " ".join(capsys.readouterr().out.split())


def test_predicted_rows_are_unchecked_until_their_decision_is_cleared(root):
    decisions = ["accept", "review"] + [""] * 6
    rows = [f"{path},{path[:3]},{cell}" for path, cell in zip(PATHS, decisions, strict=True)]
    (root / "labels.csv").write_text("\n".join(["path,label,decision", *rows]))
    assert prepare_dataset(root, SplitParams(), 0).unchecked_paths == set(PATHS[:2])
    assert prepare_evaluation_dataset(root, SplitParams()).unchecked_paths == set(PATHS[:2])


def test_update_keeps_other_rows_and_columns_and_can_be_undone(root, tmp_path):
    file = tmp_path / "corrections.csv"
    file.write_text("Path;Label;why\n# checked;;\nSEA\\0.png;sun;dusk\nsea/1.png;;blurred\n")
    changes = {PATHS[0]: LabelCorrection("sea"), PATHS[1]: None, PATHS[2]: LabelCorrection("")}
    previous = update_corrections(file, changes)
    assert file.read_text().splitlines() == [
        *("path,label,sha256,edit_id,why", "# checked,,,,", "sea/0.png,sea,,,dusk", "sea/2.png,,,,")
    ]
    assert prepare_dataset(root, SplitParams(), 0, (), file).skipped[0].path == PATHS[2]
    assert update_corrections(file, previous) == changes
    assert [row[:2] for row in read_correction_table(file).rows[1:]] == [
        *((PATHS[0], "sun"), (PATHS[1], ""))
    ]


def test_update_leaves_a_malformed_file_unchanged(tmp_path):
    (tmp_path / "corrections.csv").write_text("a.png,sea\n")
    with pytest.raises(ScenelabError, match="needs a header"):
        update_corrections(tmp_path / "corrections.csv", {"b.png": LabelCorrection("sun")})
    assert (tmp_path / "corrections.csv").read_text() == "a.png,sea\n"


def test_concurrent_updates_lose_no_row_and_a_stale_save_is_refused(tmp_path):
    file = tmp_path / "corrections.csv"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda p: update_corrections(file, {p: LabelCorrection("sea")}), PATHS))
    assert read_correction_table(file).paths == set(PATHS)
    file.write_text(f"path,label,edit_id\na.png,sun,{CorrectionTable().revision}-abc-1\n")
    with pytest.raises(ScenelabError, match="outdated report"), guard_against_stale_save(file):
        pass
