"""`scenelab export`, checked with ONNX Runtime and OpenCV's DNN module."""

import json

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import scenelab
from scenelab.export import onnx_model
from scenelab.storage.models import read_model, write_model
from tests.colour_labels import COLOURS_BY_LABEL_SET, train_colour_label_model
from tests.commands import (
    COLOURS_BY_DECISION,
    draw_colour_image,
    invoke_command,
    read_documented_example,
    train_colour_model,
)

WHITE_LEVEL = 16383


def assert_matches_predict(probabilities, model, image):
    expected = dict(model.predict(image)[0].top)
    assert dict(zip(model.classes, probabilities, strict=True)) == pytest.approx(expected, abs=0.01)


@pytest.fixture(scope="module")
def colour_model(tmp_path_factory):
    """The colour model, with WHITE_LEVEL as if it was trained on 16-bit images."""
    path = train_colour_model(tmp_path_factory.mktemp("colours"))
    stored_model = read_model(path)
    stored_model.info["extractor"]["white_level"] = WHITE_LEVEL
    write_model(path, stored_model)
    return scenelab.load(path)


@pytest.fixture(scope="module")
def colour_export(colour_model):
    path = colour_model.path.with_suffix(".onnx")
    invoke_command("export", colour_model.path, path)
    return path


def test_documented_example_matches_predict_at_any_size_and_depth(
    trained, dataset_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    model = scenelab.load(trained / "models/sek.safetensors")
    (tmp_path / "sek.onnx").write_text("user data")
    invoke_command("export", model.path, "sek.onnx", "--force")
    grey = np.array(Image.open(dataset_directory / "city/0.jpg").convert("L"), np.uint16)
    Image.fromarray(grey * 257).save("16-bit.png")
    variables = {}
    example = read_documented_example("onnxruntime")
    exec(example.replace("data/demo/city/00.jpg", "16-bit.png"), variables)
    assert variables["classes"] == model.classes
    assert_matches_predict(variables["probabilities"], model, "16-bit.png")

    for name, size in [("forest/1", (333, 901)), ("city/2", (1, 3))]:
        pixels = np.array(Image.open(dataset_directory / f"{name}.jpg").resize(size))
        (probabilities,) = variables["session"].run(None, {"image": pixels})
        assert_matches_predict(probabilities, model, pixels)


def test_export_has_the_pinned_opset_and_metadata_in_both_files(colour_model, colour_export):
    exported = onnx.load(colour_export)
    onnx.checker.check_model(exported)
    assert [(opset.domain, opset.version) for opset in exported.opset_import] == [("", 20)]
    expected = {"classes": colour_model.classes, "white_level": WHITE_LEVEL}
    assert {entry.key: json.loads(entry.value) for entry in exported.metadata_props} == expected
    assert json.loads(colour_export.with_name("sek.onnx.json").read_text()) == expected


def test_documented_opencv_example_matches_predict(colour_model, colour_export, monkeypatch):
    monkeypatch.chdir(colour_export.parent)
    for colour, size in zip(
        COLOURS_BY_DECISION.values(), [(64, 64), (64, 50), (3, 1)], strict=True
    ):
        pixels = np.array(draw_colour_image(colour, seed=0).resize(size))
        variables = {"cv2": cv2, "image": pixels}
        exec(read_documented_example("readNetFromONNX"), variables)
        assert_matches_predict(variables["probabilities"], colour_model, pixels)


def test_second_export_replaces_the_first_and_gives_every_decision(
    colour_model, colour_export, tmp_path
):
    for name in ("sek.onnx", "sek.onnx.json"):
        (tmp_path / name).write_bytes(colour_export.with_name(name).read_bytes())
    invoke_command("export", colour_model.path, tmp_path / "sek.onnx", "--decision")
    session = onnxruntime.InferenceSession(tmp_path / "sek.onnx")
    for expected_decision, colour in COLOURS_BY_DECISION.items():
        pixels = np.array(draw_colour_image(colour, seed=0))
        assert session.run(["decision"], {"image": pixels}) == [expected_decision]


def test_multilabel_export_gives_the_labels_and_decisions_of_predict(tmp_path):
    model = scenelab.load(train_colour_label_model(tmp_path))
    invoke_command("export", model.path, tmp_path / "sek.onnx", "--decision")
    metadata = json.loads((tmp_path / "sek.onnx.json").read_text())
    assert metadata["task"] == "multilabel"
    assert onnx_model._is_json_export(tmp_path / "sek.onnx.json")
    session = onnxruntime.InferenceSession(tmp_path / "sek.onnx")
    for colour in (*COLOURS_BY_LABEL_SET.values(), COLOURS_BY_DECISION["unknown"]):
        pixels = np.array(draw_colour_image(colour, seed=0))
        (expected,) = model.predict(pixels)
        probabilities, decision = session.run(None, {"image": pixels})
        assert_matches_predict(probabilities, model, pixels)
        labels = np.array(metadata["classes"])[probabilities >= metadata["thresholds"]]
        assert (set(labels), decision) == (set(expected.labels), expected.decision)


@pytest.mark.parametrize("name", ["sek.onnx", "sek.onnx.json"])
def test_export_keeps_a_file_that_is_no_export(colour_model, tmp_path, name):
    (tmp_path / name).write_text("{}")
    result = invoke_command("export", colour_model.path, tmp_path / "sek.onnx", status=1)
    assert f"{name} is not an earlier export; to replace it, pass --force" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_model_over_the_size_limit_is_refused(colour_model, colour_export, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_model, "MAX_WEIGHT_BYTES", colour_export.stat().st_size // 4)
    monkeypatch.setattr(onnx_model, "_trace_module", lambda module: onnx.load(colour_export))
    result = invoke_command("export", colour_model.path, tmp_path / "sek.onnx", status=1)
    assert "pass --int8" in result.stderr
    assert list(tmp_path.iterdir()) == []
