"""`train`, `Classifier` and `evaluate` against a real `dvc repro`, with pretrained weights."""

import json

import scenelab
from scenelab.datasets.manifest import read_manifest
from scenelab.params import read_params
from tests.commands import format_overrides, invoke_command
from tests.projects import read_metrics


def test_train_and_classifier_give_the_pipelines_model(trained, dataset_directory, tmp_path):
    expected_model = (trained / "models/sek.safetensors").read_bytes()
    values = read_params(trained / "params.yaml").model_dump()
    options = ("--recipe", "paper", *format_overrides(values))
    invoke_command("train", dataset_directory, "-o", tmp_path / "train.safetensors", *options)
    assert (tmp_path / "train.safetensors").read_bytes() == expected_model

    samples = [s for s in read_manifest(trained / "data/manifest.csv") if s.split == "train"]
    paths = [dataset_directory / sample.path for sample in samples]
    classifier = scenelab.Classifier("paper", values).fit(paths, [s.label for s in samples])
    classifier.save(tmp_path / "classifier.safetensors")
    assert (tmp_path / "classifier.safetensors").read_bytes() == expected_model


def test_evaluate_reproduces_the_metrics(trained, dataset_directory):
    model_path = trained / "models/sek.safetensors"
    result = invoke_command("evaluate", model_path, dataset_directory, "--json")
    assert json.loads(result.stdout) == read_metrics(trained, "sek")
