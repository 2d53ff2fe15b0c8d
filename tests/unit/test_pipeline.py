"""The stage functions, run in-process with a seeded backbone."""

import csv
import hashlib
import os
import shutil

import numpy as np
from PIL import Image

from scenelab.datasets.demo import draw_scene
from scenelab.params import Params
from scenelab.pipeline.prepare import run_prepare
from tests.projects import draw_dataset, read_metrics
from tests.tiny_pipeline import run_tiny_pipeline


def read_header(path):
    return next(csv.reader(path.read_text().splitlines()))


def test_outputs_have_the_documented_columns(tiny_project):
    assert read_header(tiny_project / "data/manifest.csv") == ["path", "label", "split", "sha256"]
    assert "city/broken.jpg,not an image" in (tiny_project / "data/skipped.csv").read_text()
    for method in ("sek", "bow"):
        columns = read_header(tiny_project / f"results/{method}/predictions.csv")
        assert columns == [
            "path",
            "sha256",
            "label",
            "predicted",
            "confidence",
            "decision",
            "group",
        ]
        assert read_metrics(tiny_project, method)["skipped_images"] == 1


def test_models_do_not_depend_on_test_images(tmp_path):
    dataset = tmp_path / "images"
    draw_dataset(dataset / "train")
    draw_dataset(dataset / "test", numbers=[8])
    run_tiny_pipeline(tmp_path / "before", dataset)
    for seed, path in enumerate(dataset.glob("test/*/*")):
        noise = np.random.default_rng(seed).integers(0, 256, (90, 120, 3), np.uint8)
        Image.fromarray(noise).save(path)
    run_tiny_pipeline(tmp_path / "after", dataset)

    def is_unchanged(path):
        return (tmp_path / "before" / path).read_bytes() == (tmp_path / "after" / path).read_bytes()

    assert is_unchanged("models/sek.safetensors")
    assert is_unchanged("models/bow.safetensors")
    assert not is_unchanged("data/manifest.csv")


def test_prepare_detects_a_replaced_image_of_equal_size_and_mtime(tmp_path):
    dataset = draw_dataset(tmp_path / "images")
    original, replacement = dataset / "city/a.bmp", tmp_path / "b.bmp"
    for path, number in ((original, 8), (replacement, 9)):
        draw_scene("city", number).save(path)
        os.utime(path, (0, 0))
    params = Params(dataset=str(dataset))
    run_prepare(params, tmp_path)
    shutil.copy2(replacement, original)
    run_prepare(params, tmp_path)
    expected_digest = hashlib.sha256(replacement.read_bytes()).hexdigest()
    assert expected_digest in (tmp_path / "data/manifest.csv").read_text()
