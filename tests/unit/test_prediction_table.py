"""`scenelab predict --output`."""

import os
import shutil
import tracemalloc
from contextlib import closing, suppress
from pathlib import Path

import pytest

from scenelab.cli.prediction import table_state
from scenelab.cli.prediction.inputs import InputImages
from scenelab.cli.prediction.table import open_table
from scenelab.datasets.walk import find_images
from scenelab.files import parse_csv
from scenelab.model import Model, Prediction
from scenelab.storage.models import read_model, write_model
from tests.commands import BOW_MODEL_PATH, invoke_command

TABLE_PATH = Path("table.csv")


@pytest.fixture(autouse=True)
def classified_paths(tmp_path, monkeypatch):
    """The paths given to a stub of `Model.stream`, which reads a file's text as its decision."""
    paths = []

    def stream(self, images, top, explain):
        for path in images:
            paths.append(path)
            text = Path(path).read_text()
            if text == "interrupt":
                raise KeyboardInterrupt
            if text == "broken":
                yield Prediction(None, 0, [], "not an image")
            else:
                yield Prediction("city", 0.5, [], decision=text.strip(), ood_score=0.25)

    monkeypatch.setattr(Model, "stream", stream)
    monkeypatch.setattr(table_state, "MIN_FILE_AGE_NS", 0)
    monkeypatch.chdir(tmp_path)
    write_images({"a.jpg": "accept", "b.jpg": "review", "day/c.jpg": "accept"})
    return paths


def write_images(texts_by_name):
    for name, text in texts_by_name.items():
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).write_text(text)


def update_table(*options, model_path=BOW_MODEL_PATH, table_path=TABLE_PATH, status=0):
    arguments = ("predict", model_path, "photos", "--output", table_path, *options)
    return invoke_command(*arguments, status=status)


def read_decisions():
    rows = parse_csv(TABLE_PATH.read_bytes())
    return {row["path"].removeprefix("photos/"): row["decision"] for row in rows}


def test_table_equals_csv_output_after_additions_changes_and_deletions(classified_paths):
    assert update_table().stdout == ""
    write_images({"=é;.jpg": "unknown", "0.jpg": "accept"})
    stat = os.stat("photos/a.jpg")
    write_images({"a.jpg": "review"})  # The same size, and then the same modification time.
    os.utime("photos/a.jpg", ns=(stat.st_atime_ns, stat.st_mtime_ns + 1))
    os.utime("photos/a.jpg", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    Path("photos/b.jpg").unlink()
    classified_paths.clear()

    assert "has 4 rows (3 new or changed, 1 removed)" in update_table().stderr
    assert classified_paths == ["photos/0.jpg", "photos/=é;.jpg", "photos/a.jpg"]
    expected = invoke_command("predict", BOW_MODEL_PATH, "photos", "--csv").stdout_bytes
    assert TABLE_PATH.read_bytes() == expected


def test_unchanged_files_are_neither_classified_nor_read(classified_paths, monkeypatch):
    update_table()
    expected = TABLE_PATH.read_bytes()
    monkeypatch.setattr(table_state, "hash_file", lambda path: pytest.fail(f"read {path}"))
    assert "0 new or changed" in update_table().stderr
    assert (len(classified_paths), TABLE_PATH.read_bytes()) == (3, expected)


def test_copied_directory_and_respelled_arguments_classify_nothing(classified_paths, tmp_path):
    update_table(table_path="photos/table.csv")
    copy = shutil.copytree("photos", tmp_path / "copy")
    arguments = (copy, copy / "day", "--output", copy / "table.csv")
    summary = invoke_command("predict", BOW_MODEL_PATH, *arguments).stderr
    assert "has 3 rows (0 new or changed)" in summary
    assert "Skipped" not in summary
    assert str(copy / "a.jpg") in (copy / "table.csv").read_text()


def test_line_breaks_and_undecodable_bytes_in_names_survive_respelling(tmp_path):
    write_images({'a\n"b.jpg': "accept", "c\r;.jpg": "accept"})
    with suppress(OSError):  # macOS refuses names that are not UTF-8.
        write_images({os.fsdecode(b"caf\xe9.jpg"): "accept"})
    update_table()
    arguments = ("predict", BOW_MODEL_PATH, tmp_path / "photos")
    assert "0 new" in invoke_command(*arguments, "--output", TABLE_PATH).stderr
    assert TABLE_PATH.read_bytes() == invoke_command(*arguments, "--csv").stdout_bytes


def test_interrupted_run_keeps_the_table_and_resumes(classified_paths):
    update_table()
    expected = TABLE_PATH.read_bytes()
    write_images({"x.jpg": "accept", "y.jpg": "interrupt"})
    update_table(status=130)
    assert TABLE_PATH.read_bytes() == expected

    write_images({"y.jpg": "review"})
    classified_paths.clear()
    update_table()
    assert (classified_paths, len(read_decisions())) == (["photos/y.jpg"], 5)


def test_failed_rename_leaves_a_table_that_the_next_run_accepts(monkeypatch):
    update_table()
    write_images({"x.jpg": "accept"})
    with monkeypatch.context() as patches:
        patches.setattr(os, "replace", lambda *paths: os.stat("missing"))
        assert "can't write table.csv" in update_table(status=1).stderr
    assert len(read_decisions()) == 3
    update_table()
    assert len(read_decisions()) == 4


def test_file_that_changes_while_it_is_classified_is_classified_again(monkeypatch):
    stream = Model.stream

    def stream_and_write(*arguments, **options):
        for prediction in stream(*arguments, **options):
            write_images({"a.jpg": "unknown"})
            yield prediction

    with monkeypatch.context() as patches:
        patches.setattr(Model, "stream", stream_and_write)
        update_table()
    assert read_decisions()["a.jpg"] == "accept"
    update_table()
    assert read_decisions()["a.jpg"] == "unknown"


def test_changed_model_starts_again_and_the_summary_shows_drift(classified_paths):
    model_path = Path(shutil.copy(BOW_MODEL_PATH, "model.safetensors"))
    assert "no expected shares" in update_table(model_path=model_path).stderr
    model = read_model(model_path)
    model.info.update(expected_accepted_share=0.8, expected_unknown_share=0.03)
    write_model(model_path, model)
    assert "starts again" in update_table(model_path=model_path).stderr
    assert len(classified_paths) == 6

    write_images({"d.jpg": "unknown", "a.MOV": "", "b.mts": "", "a.xmp": "", ".DS_Store": ""})
    lines = update_table(model_path=model_path).stderr.splitlines()
    assert lines[1:4] == [
        "New images: 0.0% accepted, 100.0% unknown.",
        "All rows: 50.0% accepted, 25.0% unknown.",
        "Expected from validation: 80.0% accepted, 3.0% unknown.",
    ]
    assert lines[-1].startswith("Skipped 2 videos and 1 other file (")


def test_unreadable_image_fails_only_the_run_that_finds_it():
    write_images({"x.jpg": "broken"})
    assert "x.jpg: not an image" in update_table(status=1).stderr
    assert "without a row: photos/x.jpg" in update_table().stderr
    assert "x.jpg" not in read_decisions()
    write_images({"x.jpg": "accept"})
    update_table()
    assert read_decisions()["x.jpg"] == "accept"


def test_file_that_predict_did_not_write_is_kept():
    text = invoke_command("predict", BOW_MODEL_PATH, "photos", "--csv").stdout
    TABLE_PATH.write_text(text)
    assert "choose another name" in update_table(status=1).stderr
    assert TABLE_PATH.read_text() == text
    assert sorted(os.listdir()) == ["photos", "table.csv"]
    assert "ends in .csv" in update_table(table_path="photos/a.jpg", status=1).stderr


def test_edited_table_is_kept_and_a_deleted_one_is_restored(classified_paths):
    update_table()
    original_text = TABLE_PATH.read_text()
    TABLE_PATH.write_text(original_text.replace("city", "town"))
    assert "was edited" in update_table(status=1).stderr
    assert "town" in TABLE_PATH.read_text()
    TABLE_PATH.unlink()
    update_table()
    assert (len(classified_paths), TABLE_PATH.read_text()) == (3, original_text)


def test_missing_or_empty_directory_loses_no_prediction(classified_paths):
    update_table()
    os.rename("photos", "unmounted")
    assert "was not changed" in update_table(status=1).stderr
    assert len(read_decisions()) == 3
    os.mkdir("photos")
    assert "holds no images" in update_table().stderr
    assert read_decisions() == {}
    os.rmdir("photos")
    os.rename("unmounted", "photos")
    update_table()
    assert (len(classified_paths), len(read_decisions())) == (3, 3)


def test_concurrent_run_and_damaged_state_are_reported():
    with open_table(TABLE_PATH):
        assert "another run" in update_table(status=1).stderr
    table_state.get_state_path(TABLE_PATH).write_text("no database" * 100)
    assert "is damaged" in update_table(status=1).stderr


def test_other_outputs_get_the_new_images_and_a_new_option_gets_all():
    write_images({"a.jpg": "accept "})
    update_table()
    assert "Copied 3 images" in update_table("--sort", "photos/sorted").stderr
    write_images({"d.jpg": "review "})
    result = update_table("--sort", "photos/sorted", "--json")
    assert "Copied 1 images" in result.stderr
    assert (len(result.stdout.splitlines()), len(read_decisions())) == (1, 4)


def test_inputs_have_the_order_of_find_images():
    write_images(dict.fromkeys(["day.jpg", "day 2/a.jpg", "Z.jpg", "é.png", "a.txt"], ""))
    with closing(InputImages([Path("photos")], None, None)) as inputs:
        assert list(map(Path, inputs.paths)) == find_images(Path("photos"))


def test_python_memory_does_not_grow_with_the_image_count(classified_paths):
    def measure_peak_bytes(image_count):
        for index in range(image_count):
            Path(f"photos/{index}.jpg").write_text("accept")
        update_table()
        tracemalloc.start()
        try:
            update_table()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small_peak_bytes = measure_peak_bytes(100)
    assert measure_peak_bytes(1100) - small_peak_bytes < 30_000
