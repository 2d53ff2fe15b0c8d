import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from scenelab.datasets import manifest
from scenelab.datasets.demo import draw_scene
from scenelab.datasets.duplicates import thumbnails
from scenelab.datasets.listing import read_labelled_samples
from scenelab.datasets.manifest import Sample
from scenelab.datasets.prepare import prepare_dataset
from scenelab.errors import ScenelabError
from scenelab.params import Params, SplitParams
from scenelab.pipeline.prepare import run_prepare
from tests.projects import REPOSITORY, draw_dataset, run_command, set_params


def prepare_with_defaults(root, **options):
    return prepare_dataset(root, SplitParams(), 0, **options)


def get_test_paths(dataset):
    return {sample.path for sample in dataset.samples if sample.split == "test"}


def write_label_table(root, header, format_cells):
    """List each image with its directory as the label, followed by `format_cells(number)`."""
    rows = [
        f"{path.parent.name}/{path.name},{path.parent.name},{format_cells(int(path.stem))}"
        for path in sorted(root.glob("*/*.jpg"))
    ]
    (root / "labels.csv").write_text("\n".join([f"path,label,{header}", *rows]))


def test_unreadable_images_are_skipped_with_their_reason(tmp_path):
    draw_dataset(tmp_path)
    (tmp_path / "city/cut.jpg").write_bytes((tmp_path / "city/0.jpg").read_bytes()[:3000])
    (tmp_path / "city/empty.png").touch()
    (tmp_path / "city/1.jpg").rename(tmp_path / "city/really-a-jpeg.PNG")
    dataset = prepare_with_defaults(tmp_path)
    reasons = dict(dataset.skipped)
    assert reasons.keys() == {"city/cut.jpg", "city/empty.png"}
    assert "truncated" in reasons["city/cut.jpg"]
    assert "6 training and 2 test images in 2 classes; 2 skipped" in dataset.format_summary()


def test_second_run_decodes_only_new_content(tmp_path, monkeypatch):
    (draw_dataset(tmp_path) / "city/bad.jpg").write_bytes(b"bad")
    prepare_with_defaults(tmp_path)
    decoded_files = []
    read_image = thumbnails.read_image

    def record_file(data, *arguments, **options):
        decoded_files.append(data)
        return read_image(data, *arguments, **options)

    monkeypatch.setattr(thumbnails, "read_image", record_file)
    (tmp_path / "city/0.jpg").rename(tmp_path / "forest/moved.jpg")
    draw_dataset(tmp_path, ["city"], [9])
    assert len(prepare_with_defaults(tmp_path).skipped) == 1
    assert decoded_files == [(tmp_path / "city/9.jpg").read_bytes()]


def test_training_duplicate_of_a_test_image_is_dropped(tmp_path):
    draw_dataset(tmp_path / "train")
    draw_dataset(tmp_path / "test", numbers=[8])
    shutil.copy(tmp_path / "test/city/8.jpg", tmp_path / "train/city/leak.jpg")
    dataset = prepare_with_defaults(tmp_path)
    assert dataset.skipped == [
        ("train/city/leak.jpg", "same bytes as the test image test/city/8.jpg")
    ]
    assert len(dataset.samples) == 10


def test_val_is_the_test_split_unless_there_is_a_test_directory(tmp_path):
    draw_dataset(tmp_path / "train")
    draw_dataset(tmp_path / "val", numbers=[7])
    val_paths = {"val/city/7.jpg", "val/forest/7.jpg"}
    assert get_test_paths(prepare_with_defaults(tmp_path)) == val_paths
    draw_dataset(tmp_path / "test", numbers=[8])
    folds = prepare_with_defaults(tmp_path).folds
    assert {path for path, fold in folds.items() if fold != manifest.NEVER_HELD_OUT} == val_paths


def test_groups_are_undivided_counted_and_stored(tmp_path, capsys):
    root = draw_dataset(tmp_path / "images", numbers=range(8))
    write_label_table(root, "group", lambda number: f"house{number // 2}")
    assert (
        "16 images are in 4 groups" in read_labelled_samples(root, SplitParams()).format_summary()
    )
    run_prepare(Params(dataset=str(root)), tmp_path)
    assert "16 images are in 4 groups" in capsys.readouterr().out
    samples = manifest.read_manifest(tmp_path / "data/manifest.csv")
    groups = manifest.read_groups(tmp_path / "data/groups.csv")
    assert groups["city/5.jpg"] == ("house2", "")
    group_splits = {(groups[sample.path].group, sample.split) for sample in samples}
    assert sorted(split for _, split in group_splits) == ["test", "train", "train", "train"]
    assert manifest.find_non_independent_classes(samples, groups) == []


def test_predefined_split_that_divides_groups_is_not_independent(tmp_path):
    draw_dataset(tmp_path, numbers=range(6))
    write_label_table(tmp_path, "group,split", lambda n: f"g{n % 3},{'test' if n > 3 else 'train'}")
    summary = prepare_with_defaults(tmp_path).format_summary()
    assert "Your split divides groups, which inflates scores: g1, g2" in summary
    assert "no estimate for new images, for: city, forest" in summary


def test_one_image_a_class_gives_no_test_split(tmp_path):
    draw_dataset(tmp_path, numbers=[0])
    assert "no test split" in read_labelled_samples(tmp_path, SplitParams()).format_summary()
    dataset = prepare_with_defaults(tmp_path)
    assert [sample.split for sample in dataset.samples] == ["train", "train"]
    assert "No test split, so no score: each class has one image" in dataset.format_summary()


def test_predefined_test_split_with_no_readable_image_is_refused(tmp_path):
    draw_dataset(tmp_path / "train")
    for path in draw_dataset(tmp_path / "test", numbers=[8]).glob("*/*"):
        path.write_bytes(b"")
    with pytest.raises(ScenelabError, match=r"no image is left .* test split .*empty file"):
        prepare_with_defaults(tmp_path)


def test_white_level_depends_only_on_training_images(tmp_path):
    root = tmp_path / "images"
    for number, (split, peak) in enumerate([("train", 900), ("train", 4000), ("test", 60000)]):
        for label in ("city", "forest"):
            pixels = np.asarray(draw_scene(label, number).convert("L")) * (peak / 255)
            (root / split / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint16)).save(root / split / label / f"{number}.png")
    for _ in ("decoded", "cached"):
        run_prepare(Params(dataset=str(root)), tmp_path)
        assert manifest.read_white_level(tmp_path / "data/decoding.json") == 4095
    assert prepare_with_defaults(draw_dataset(tmp_path / "8-bit")).white_level is None


def test_stage_names_the_directory_that_it_read(tmp_path, monkeypatch, capsys):
    root = draw_dataset(tmp_path / "images")
    monkeypatch.setenv("SCENELAB_DATASET", str(root))
    run_prepare(Params(dataset=str(root)), tmp_path)
    assert capsys.readouterr().out.startswith(f"Dataset: {root}\n")
    run_prepare(Params(dataset="mistyped"), tmp_path)
    assert capsys.readouterr().out.startswith(
        f"Dataset: {root}, from SCENELAB_DATASET, since `dataset: mistyped` does not exist\n"
    )


@pytest.mark.parametrize("label", ["city", "forest"])
def test_correction_of_the_first_file_resolves_a_label_conflict(tmp_path, label):
    root = draw_dataset(tmp_path / "images")
    shutil.copy(root / "city/0.jpg", root / "forest/same.jpg")
    (tmp_path / "corrections.csv").write_text(f"path,label\ncity/0.jpg,{label}\n")
    dataset = prepare_with_defaults(root, corrections_path=tmp_path / "corrections.csv")
    labels = {sample.path: sample.label for sample in dataset.samples}
    assert labels["city/0.jpg"] == labels["forest/same.jpg"] == label
    assert not dataset.skipped


def test_untrainable_dataset_is_refused_with_its_cause(tmp_path):
    with pytest.raises(ScenelabError, match="gone is not a"):
        prepare_with_defaults(tmp_path / "gone")
    with pytest.raises(ScenelabError, match="only one class, city"):
        prepare_with_defaults(draw_dataset(tmp_path, ["city"]))
    (tmp_path / "yard").mkdir()
    (tmp_path / "yard/1.jpg").touch()
    with pytest.raises(ScenelabError, match=r"no training image .* yard .*empty file"):
        prepare_with_defaults(tmp_path)


@pytest.mark.parametrize(
    "name", ["=1+1", "'=1", "'a", "-x", "@a", 'a,"b"', "a;=b", "a\nb", "a\rb", "寺"]
)
def test_manifest_escapes_formulas_and_round_trips_names(tmp_path, name):
    samples = [Sample(f"{name}/1.jpg", name, "train", "0")]
    manifest.write_manifest(tmp_path / "table.csv", samples)
    assert manifest.read_manifest(tmp_path / "table.csv") == samples
    assert (tmp_path / "table.csv").read_text().splitlines()[1].lstrip('"')[0] not in "=+-@"


def test_unsupported_formats_are_counted_with_export_advice(tmp_path):
    draw_dataset(tmp_path)
    for name in ("city/a.DNG", "city/b.DNG", "forest/c.cr3"):
        (tmp_path / name).write_bytes(b"raw")
    summary = prepare_with_defaults(tmp_path).format_summary()
    assert "3 skipped" in summary
    assert "JPEG" in summary


def test_reason_that_empties_several_classes_is_named_once(tmp_path):
    for path in draw_dataset(tmp_path).glob("*/*"):
        path.write_bytes(b"")
    with pytest.raises(ScenelabError, match="city, forest") as error:
        prepare_with_defaults(tmp_path)
    assert str(error.value).count("empty file") == 1


def test_unwritable_cache_is_ignored(tmp_path, cache):
    cache.touch()
    assert len(prepare_with_defaults(draw_dataset(tmp_path / "images")).samples) == 8


def test_summary_and_errors_escape_control_characters(tmp_path):
    (draw_dataset(tmp_path) / "city").rename(tmp_path / "\x1b[2Jcity")
    (tmp_path / "\x1b[2Jcity/\a.jpg").touch()
    assert prepare_with_defaults(tmp_path).format_summary().replace("\n", "").isprintable()
    shutil.rmtree(tmp_path / "forest")
    with pytest.raises(ScenelabError) as error:
        prepare_with_defaults(tmp_path)
    assert str(error.value).replace("\n", "").isprintable()


def test_described_class_may_have_no_images_unless_it_is_a_likely_typo(tmp_path):
    draw_dataset(tmp_path)
    for classes in (["city", "coast"], ["forest", "forests"]):
        summary = prepare_with_defaults(tmp_path, classes=classes).format_summary()
        assert f"name alone: {classes[1]}" in summary
    for typo in ("Forest", "for est", "forrest", "froest", "forst", "citi"):
        with pytest.raises(ScenelabError, match=f"{typo}.*which has no .*(forest|city)"):
            prepare_with_defaults(tmp_path, classes=[typo])


def test_repeated_stage_writes_the_same_bytes_without_slow_imports(tmp_path, dataset_directory):
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copy(REPOSITORY / name, tmp_path)
    for name in ("scenelab", "stages"):
        (tmp_path / name).symlink_to(REPOSITORY / name)
    set_params(tmp_path, {"dataset": str(dataset_directory)})

    def read_outputs():
        return {path.name: path.read_bytes() for path in tmp_path.glob("data/*.csv")}

    run_prepare(Params(dataset=str(dataset_directory)), tmp_path)
    first_outputs = read_outputs()
    shutil.rmtree(tmp_path / "data")
    imports = run_command(tmp_path, sys.executable, "-X", "importtime", "-m", "stages.prepare")
    assert read_outputs() == first_outputs
    assert len(first_outputs) == 7
    slow_modules = {"chardet", "cv2", "faiss", "openpyxl", "scipy", "torch"}
    assert not slow_modules & set(imports.split())
