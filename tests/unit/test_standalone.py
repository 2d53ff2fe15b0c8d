"""`scenelab train` and `scenelab evaluate`, against the pipeline's stages."""

import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

import scenelab
from scenelab.datasets.manifest import read_manifest
from scenelab.storage.models import read_model, write_model
from tests.commands import BOW_MODEL_PATH, format_overrides, invoke_command, write_tagged_dataset
from tests.projects import draw_dataset, read_metrics
from tests.tiny_pipeline import TINY_PARAMS, run_tiny_pipeline

TINY_OPTIONS = ("--recipe", "paper", *format_overrides(TINY_PARAMS))


@pytest.fixture
def model_path(tiny_project):
    return tiny_project / "models/sek.safetensors"


def evaluate_as_json(*arguments, status=0):
    result = invoke_command("evaluate", *arguments, "--json", status=status)
    return json.loads(result.stdout), result.stderr


def test_train_gives_the_pipelines_model_and_metrics(
    tiny_project, model_path, dataset_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corrections.csv").write_text("path,label\ncity/0.jpg,forest\n")  # Not read.
    options = ("-o", "new/model.safetensors", "--report", "report.html", "--json")
    result = invoke_command("train", dataset_directory, *options, *TINY_OPTIONS)
    assert (tmp_path / "new/model.safetensors").read_bytes() == model_path.read_bytes()
    assert json.loads(result.stdout) == read_metrics(tiny_project, "sek")
    assert "M=16 has no effect" in result.stderr
    assert "city/0.jpg" in (tmp_path / "report.html").read_text("utf-8")
    written_names = {path.name for path in tmp_path.rglob("*") if path.is_file()}
    assert written_names == {"corrections.csv", "model.safetensors", "report.html"}


@pytest.mark.parametrize("method", ["sek", "bow"])
def test_evaluate_reproduces_the_metrics_without_the_training_images(
    tiny_project, dataset_directory, tmp_path, method
):
    model_path = tiny_project / f"models/{method}.safetensors"
    report_path = tmp_path / "report.html"
    metrics, messages = evaluate_as_json(model_path, dataset_directory, "--report", report_path)
    assert metrics == read_metrics(tiny_project, method)
    assert "18 images" in messages.partition("\n\n")[2]
    assert report_path.is_file()


def test_both_commands_choose_and_reproduce_a_multilabel_pipeline(tmp_path):
    dataset, model_path = tmp_path / "tags", tmp_path / "tags.safetensors"
    tags = write_tagged_dataset(dataset)
    split = {"near_copies": False}
    run_tiny_pipeline(tmp_path, dataset, task="multilabel", split=split)
    split_options = format_overrides({"split": split})
    result = invoke_command("train", dataset, "-o", model_path, *TINY_OPTIONS, *split_options)
    assert "Task: multilabel" in result.stdout
    assert model_path.read_bytes() == (tmp_path / "models/sek.safetensors").read_bytes()
    assert evaluate_as_json(model_path, dataset, *split_options)[0] == read_metrics(tmp_path, "sek")

    for prediction in scenelab.load(model_path).predict(dataset, explain=True):
        assert sorted(prediction.labels) == tags[prediction.path]
        assert prediction.label == (";".join(tags[prediction.path]) or "none")
        assert list(prediction.probabilities) == list(prediction.label_evidence) == ["blue", "red"]

    message = invoke_command("evaluate", BOW_MODEL_PATH, dataset, status=1).stderr
    assert "has task=multiclass" in message
    options = ("--baseline", BOW_MODEL_PATH)
    assert "one task" in invoke_command("evaluate", model_path, dataset, *options, status=2).stderr


def test_corrections_apply_to_both_commands(dataset_directory, tiny_project, tmp_path):
    samples = read_manifest(tiny_project / "data/manifest.csv")
    city_paths = {sample.split: sample.path for sample in samples if sample.label == "city"}
    corrections_path, model_path = tmp_path / "mine.csv", tmp_path / "model.safetensors"
    corrections_path.write_text("path,label\n" + ",forest\n".join([*city_paths.values(), ""]))
    options = ("--corrections", corrections_path, "--json")
    result = invoke_command("train", dataset_directory, "-o", model_path, *options, *TINY_OPTIONS)
    assert read_model(model_path).info["training_counts"]["forest"] == 7
    metrics, _ = evaluate_as_json(model_path, dataset_directory, "--corrections", corrections_path)
    assert metrics == json.loads(result.stdout)


def test_evaluate_scores_only_a_given_test_split(model_path, tmp_path):
    draw_dataset(tmp_path / "train", numbers=range(20, 23))
    draw_dataset(tmp_path / "test", numbers=range(30, 32))
    assert evaluate_as_json(model_path, tmp_path)[0]["test_images"] == 4


def test_evaluate_reproduces_the_metrics_of_a_predefined_split(tmp_path):
    dataset, model_path = tmp_path / "images", tmp_path / "model.safetensors"
    draw_dataset(dataset / "train", numbers=range(4))
    draw_dataset(dataset / "test", numbers=range(20, 22))
    (dataset / "train/city/damaged.jpg").write_bytes(b"not an image")
    shutil.copy(dataset / "test/city/20.jpg", dataset / "train/city/copy.jpg")
    Image.open(dataset / "test/city/21.jpg").resize((200, 150)).save(dataset / "train/city/s.jpg")
    paths = [path.relative_to(dataset) for path in sorted(dataset.rglob("*.jpg"))]
    rows = [f"{p.as_posix()},{p.parts[1]},{p.parts[0]},{int(p.stem[-1] in '01')}" for p in paths]
    (dataset / "labels.csv").write_text("\n".join(["path,label,split,group", *rows]))

    result = invoke_command("train", dataset, "-o", model_path, "--json", *TINY_OPTIONS)
    metrics, _ = evaluate_as_json(model_path, dataset)
    assert metrics == json.loads(result.stdout)
    assert metrics["skipped_images"] == 3
    assert "city" in metrics["non_independent_classes"]


def test_near_duplicate_of_a_predefined_training_image_is_not_scored(
    tiny_project, model_path, dataset_directory, tmp_path
):
    samples = read_manifest(tiny_project / "data/manifest.csv")
    sample = next(s for s in samples if (s.split, s.label) == ("train", "city"))
    draw_dataset(tmp_path / "train", numbers=[20])
    draw_dataset(tmp_path / "test", numbers=[30])
    original_path = shutil.copy(dataset_directory / sample.path, tmp_path / "train/city")
    Image.open(original_path).resize((200, 150)).save(tmp_path / "test/city/small.jpg")
    metrics, _ = evaluate_as_json(model_path, tmp_path)
    assert (metrics["test_images"], metrics["skipped_images"]) == (2, 1)


def test_label_that_the_model_lacks_is_out_of_distribution(model_path, tmp_path):
    draw_dataset(tmp_path, ("city", "mountains"), numbers=range(20, 23))
    metrics, messages = evaluate_as_json(model_path, tmp_path)
    (entry,) = metrics["out_of_distribution"]
    assert (entry["class"], entry["test_images"], metrics["test_images"]) == ("mountains", 3, 3)
    assert "mountains" in messages

    shutil.rmtree(tmp_path / "city")
    result = invoke_command("evaluate", model_path, tmp_path, "--baseline", model_path, status=2)
    assert "no image has a class of" in result.stderr


def test_renamed_and_resized_training_images_are_not_scored(
    tiny_project, model_path, dataset_directory, tmp_path
):
    samples = read_manifest(tiny_project / "data/manifest.csv")
    sample = next(s for s in samples if (s.split, s.label) == ("train", "city"))
    (tmp_path / "city").mkdir()
    shutil.copy(dataset_directory / sample.path, tmp_path / "city/renamed.jpg")
    Image.open(tmp_path / "city/renamed.jpg").resize((200, 150)).save(tmp_path / "city/small.jpg")
    message = invoke_command("evaluate", model_path, tmp_path, status=1).stderr
    assert "all 2 images are training images" in message

    draw_dataset(tmp_path, numbers=[20])
    metrics, _ = evaluate_as_json(model_path, tmp_path)
    assert (metrics["test_images"], metrics["skipped_images"]) == (2, 1)


def test_released_model_is_scored_with_a_note_on_its_training_images(tmp_path):
    draw_dataset(tmp_path, scenelab.load(BOW_MODEL_PATH).classes[:1], numbers=range(2))
    metrics, messages = evaluate_as_json(BOW_MODEL_PATH, tmp_path)
    assert metrics["test_images"] == 2
    assert "doesn't record its training images" in messages


def test_baseline_sets_the_exit_status(tiny_project, tmp_path):
    good_path, bad_path = tiny_project / "models/bow.safetensors", tmp_path / "bad.safetensors"
    stored = read_model(good_path)
    stored.info["classes"] = [*stored.info["classes"][1:], stored.info["classes"][0]]
    write_model(bad_path, stored)
    dataset = draw_dataset(tmp_path / "new", numbers=range(20, 32))

    result = invoke_command("evaluate", good_path, dataset, "--baseline", bad_path)
    assert ": passed" in result.stdout
    _, messages = evaluate_as_json(bad_path, dataset, "--baseline", good_path, status=1)
    assert ": failed" in messages
    invoke_command("evaluate", bad_path, dataset, "--baseline", good_path, "--tolerance", 100)
    invoke_command("evaluate", good_path, dataset, "--baseline", tmp_path / "missing", status=2)


def test_required_parameter_is_given_as_an_option(tmp_path, model_path):
    draw_dataset(tmp_path / "images", ["city"], numbers=range(20, 24))
    rows = [f"{20 + index}.jpg,{'ab'[index // 2]}room,{'cd'[index % 2]}room" for index in range(4)]
    dataset = tmp_path / "images/city"
    (dataset / "labels.csv").write_text("\n".join(["file,first guess,second guess", *rows]))
    for arguments in (("train", dataset, "-o", tmp_path / "m"), ("evaluate", model_path, dataset)):
        assert "add: -S 'split.label_column=" in invoke_command(*arguments, status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["train", ".", "-o", "own.csv"], "-o replaces only a classifier"),
        (["train", ".", "-o", "."], "is a directory"),
        (["train", ".", "-o", "own.csv/model"], "can't write -o"),
        (["train", ".", "-o", "m", "--report", "own.csv"], "doesn't end in .html"),
        (["train", ".", "-o", "m.html", "--report", "m.html"], "give two names"),
        (["train", ".", "-o", "m", "--corrections", "missing.csv"], "no file at --corrections"),
        (["train", ".", "-o", "m", "-S", "sed=1"], "did you mean 'seed'"),
        (["train", "missing", "-o", "m"], "missing"),
        (["evaluate", "own.csv", "."], "not a scenelab model"),
        (["evaluate", BOW_MODEL_PATH, ".", "-S", "M=5"], "-S M has no effect"),
    ],
)
def test_invalid_arguments_change_no_file(tmp_path, monkeypatch, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.csv").write_text("user data")
    assert expected_message in invoke_command(*arguments, status=1).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]


def test_commands_and_python_evaluate_start_without_heavy_libraries():
    code = (
        "import sys, scenelab, scenelab.pipeline.standalone_training, scenelab.report.verdict\n"
        "scenelab.evaluate\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "scenelab.pipeline.standalone_evaluation" in modules
    assert {"torch", "sklearn", "dvc", "faiss", "cv2"} & set(modules) == set()
