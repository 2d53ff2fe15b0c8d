"""`predict` and `serve` with a multi-label model."""

import json

import pytest
import requests

from scenelab.datasets.listing import read_labelled_samples
from scenelab.datasets.prepare import prepare_dataset
from scenelab.files import parse_csv
from scenelab.model import Model
from scenelab.params import SplitParams
from scenelab.server.prediction import PredictionService
from tests.colour_labels import COLOURS_BY_LABEL_SET, train_colour_label_model
from tests.commands import draw_colour_image, invoke_command
from tests.servers import serve_in_thread

LABEL_SETS = list(COLOURS_BY_LABEL_SET)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return train_colour_label_model(tmp_path_factory.mktemp("colour-labels"))


@pytest.fixture
def images(tmp_path):
    """A directory whose image `<index>.png` has the labels LABEL_SETS[index]."""
    directory = tmp_path / "images"
    directory.mkdir()
    for index, colour in enumerate(COLOURS_BY_LABEL_SET.values()):
        draw_colour_image(colour, seed=(index, 1)).save(directory / f"{index}.png")
    return directory


def test_every_format_lists_the_labels_and_the_table_is_a_label_table(model_path, images):
    lines = invoke_command("predict", model_path, images).stdout.splitlines()
    assert [line.split("\t")[1] for line in lines] == LABEL_SETS
    assert {line.count("\t") for line in lines} == {3}

    output = invoke_command("predict", model_path, images, "--json").stdout
    records = list(map(json.loads, output.splitlines()))
    assert [sorted(r["labels"]) for r in records] == [["red"], ["blue"], ["blue", "red"], []]

    invoke_command("predict", model_path, images, "--output", images / "labels.csv")
    rows = list(parse_csv((images / "labels.csv").read_bytes()))
    for row, record in zip(rows, records, strict=True):
        probabilities = {name: float(row[f"probability:{name}"]) for name in ("blue", "red")}
        assert probabilities == pytest.approx(record["probabilities"], abs=1e-3)
    samples = read_labelled_samples(images, SplitParams(), "multilabel").samples
    assert [sample.label for sample in samples] == LABEL_SETS


def test_sorted_directory_reads_back_as_unchecked_label_sets(model_path, images, tmp_path):
    root = tmp_path / "sorted"
    invoke_command("predict", model_path, images, "--sort", root)
    for index, colour in enumerate(COLOURS_BY_LABEL_SET.values()):
        draw_colour_image(colour, seed=(index, 2)).save(images / f"new-{index}.png")
    assert "Copied 4 images" in invoke_command("predict", model_path, images, "--sort", root).stderr
    copies = {path.relative_to(root).as_posix() for path in root.glob("*/?.png")}
    assert copies == {"red/0.png", "blue/1.png", "blue/2.png", "red/2.png", "none/3.png"}

    settings = SplitParams(near_copies=False)
    dataset = prepare_dataset(root, settings, 0, corrections_path=None, task="multilabel")
    assert sorted(sample.label for sample in dataset.samples) == sorted(2 * LABEL_SETS)
    assert len(dataset.unchecked_paths) == 8


def test_explain_draws_each_predicted_label(model_path, images, tmp_path):
    for _ in range(2):
        invoke_command("predict", model_path, images, "--explain", tmp_path / "evidence")
    paths = sorted((tmp_path / "evidence").iterdir())
    names = [path.name.removesuffix(".evidence.png") for path in paths]
    assert names[:-1] == ["0.png.red", "1.png.blue", "2.png.blue", "2.png.red"]
    assert names[-1] in ("3.png.blue", "3.png.red")
    assert paths[2].read_bytes() != paths[3].read_bytes()


def test_server_gives_labels_probabilities_and_evidence(model_path, images, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_in_thread(PredictionService(Model(model_path)).add_routes) as url:
        assert requests.get(f"{url}/health").json()["task"] == "multilabel"
        record = requests.post(f"{url}/predict?explain", (images / "2.png").read_bytes()).json()
    assert record["label"] == "blue;red"
    assert list(record["label_evidence"]) == record["labels"]
    assert record["probabilities"].keys() == {"blue", "red"}
