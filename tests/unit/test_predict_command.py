"""The output of `scenelab predict`."""

import csv
import json
import shutil

import pytest
from PIL import Image

from scenelab.datasets.listing import read_labelled_samples
from scenelab.files import parse_csv
from scenelab.params import SplitParams
from tests.commands import (
    BOW_MODEL_PATH,
    COLOURS_BY_DECISION,
    draw_colour_image,
    invoke_command,
    train_colour_model,
)
from tests.projects import draw_dataset


@pytest.fixture(scope="module")
def sek_path(tmp_path_factory):
    return train_colour_model(tmp_path_factory.mktemp("colours"))


@pytest.mark.parametrize("method", ["sek", "bow"])
def test_json_output_matches_evaluate_and_names_a_broken_file(
    tiny_project, dataset_directory, tmp_path, method
):
    model_path = shutil.copy(tiny_project / f"models/{method}.safetensors", tmp_path)
    result = invoke_command("predict", model_path, dataset_directory, "--json", status=1)
    error_line, _summary_line = result.stderr.splitlines()
    assert "broken.jpg: not an image" in error_line
    records = {record["path"]: record for record in map(json.loads, result.stdout.splitlines())}
    assert len(records) == 24

    rows = list(parse_csv((tiny_project / f"results/{method}/predictions.csv").read_bytes()))
    assert len(rows) == 6
    for row in rows:
        record = records[str(dataset_directory / row["path"])]
        assert record["label"] == record["top"][0]["label"] == row["predicted"]
        assert record["confidence"] == pytest.approx(float(row["confidence"]), abs=1e-4)


def test_every_format_gives_accept_review_and_unknown(sek_path, tmp_path):
    for decision, colour in COLOURS_BY_DECISION.items():
        draw_colour_image(colour, seed=0).save(tmp_path / f"{decision}.png")
    expected = list(COLOURS_BY_DECISION)

    result = invoke_command("predict", sek_path, tmp_path)
    assert result.stderr == "1 accepted, 1 to review, 1 unknown.\n"
    plain_rows = [line.split("\t") for line in result.stdout.splitlines()]
    assert plain_rows[0][:2] == [str(tmp_path / "accept.png"), "red"]
    assert [row[3:] for row in plain_rows] == [[decision] for decision in expected]

    csv_lines = invoke_command("predict", sek_path, tmp_path, "--csv").stdout.splitlines()
    csv_rows = list(csv.reader(csv_lines))[1:]
    assert csv_rows == plain_rows
    json_lines = invoke_command("predict", sek_path, tmp_path, "--json").stdout.splitlines()
    assert [json.loads(line)["decision"] for line in json_lines] == expected
    ood_scores = [json.loads(line)["ood_score"] for line in json_lines]
    assert ood_scores[2] > max(ood_scores[:2])


def test_csv_output_escapes_formulas_and_works_as_a_label_table(tmp_path, monkeypatch):
    monkeypatch.chdir(draw_dataset(tmp_path))
    (tmp_path / "city").rename(tmp_path / "=café")
    table = invoke_command("predict", BOW_MODEL_PATH, ".", "--csv").stdout_bytes
    assert table.startswith(b"\xef\xbb\xbf")
    header, *rows = csv.reader(table.decode("utf-8-sig").splitlines())
    assert header == ["path", "label", "confidence", "decision"]
    assert (rows[0][:2], rows[0][3]) == (["'=café/0.jpg", "city"], "review")

    (tmp_path / "labels.csv").write_bytes(table)
    samples = read_labelled_samples(tmp_path, SplitParams()).samples
    labels = {sample.path: sample.label for sample in samples}
    assert (len(labels), labels["=café/0.jpg"]) == (8, "city")


def test_evidence_image_is_no_sample_and_overwrites_only_evidence(sek_path, tmp_path):
    draw_dataset(tmp_path)
    user_file = tmp_path / "city/0.jpg.evidence.png"
    Image.new("RGB", (5, 5)).save(user_file)
    for _ in range(2):
        invoke_command("predict", sek_path, tmp_path, "--explain", tmp_path)
    assert Image.open(user_file).size == (5, 5)
    assert len(list(tmp_path.glob("*/*.png"))) == 8 + 1
    assert len(read_labelled_samples(tmp_path, SplitParams()).samples) == 8


def test_evidence_images_of_longest_file_names_stay_distinct(sek_path, tmp_path):
    for seed in range(2):
        draw_colour_image((99, 99, 99), seed).save(tmp_path / f"{'é' * 125}{seed}.png")
    invoke_command("predict", sek_path, tmp_path, "--explain", tmp_path / "evidence")
    assert len(list(tmp_path.glob("evidence/*.evidence.png"))) == 2
