"""DVC experiments, in a checkout of this repository and in a project from `init`."""

import json
import re
import shutil

import pytest

from scenelab.params import Params, flatten_params, read_params
from scenelab.project.init import init_project
from scenelab.recipes import RECIPES, SHOW_SWEEP_COMMAND
from scenelab.storage.cache import get_kind_directory
from tests.projects import (
    REPOSITORY,
    commit_all,
    draw_dataset,
    parse_executed_stages,
    run_command,
    set_params,
)


@pytest.fixture
def sek_project(tmp_path, cache, tiny_backbone):
    """`scenelab init --method sek`, with a small backbone and a class whose name is a number."""
    dataset = draw_dataset(tmp_path / "images")
    (dataset / "forest").rename(dataset / "7")
    overrides = [
        f"extract.backbone={tiny_backbone}",
        "extract={size: 64, levels: 2, extra_block: null, precision: exact}",
    ]
    init_project(tmp_path / "project", dataset, "accurate", "auto", ["sek"], overrides)
    return tmp_path / "project"


def run_experiment(project, *options, status=0):
    return run_command(project, "dvc", "exp", "run", *options, status=status)


def show_sweep(project):
    """Return the rows of the documented table, each as a dictionary by column."""
    table = run_command(project, "sh", "-c", f"{SHOW_SWEEP_COMMAND} --md")
    assert max(map(len, table.splitlines())) <= 140
    lines = [line for line in table.splitlines() if line.startswith("| ")]
    header, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_experiment_reruns_only_the_affected_stages(project):
    output = run_experiment(project, "-S", "M=100", "--name", "small")
    assert parse_executed_stages(output) == {"prepare", "train_sek", "evaluate@sek", "report"}
    assert "calibration_error" in run_command(project, "dvc", "metrics", "diff")
    comparison = run_command(project, "scenelab", "compare", "main", "small")
    assert re.search(r"\| M +\| 200 +\| 100", comparison)
    plots = json.loads(run_command(project, "dvc", "plots", "diff", "--json"))["data"]
    for method in ("sek", "bow"):
        assert f"results/{method}/predictions.csv" in plots
        assert f"results/{method}/training.csv" in plots

    (row,) = [row for row in show_sweep(project) if "small" in row["Experiment"]]
    assert 0 < float(row["results/sek/metrics.json:validation_accuracy"]) <= 1
    assert not any("bow" in column for column in row)

    stages = parse_executed_stages(run_experiment(project, "-S", "bow.words=10"))
    assert stages == {"prepare", "vocabulary", "encode", "train_bow", "evaluate@bow", "report"}


def test_unused_m_stops_an_experiment_but_not_a_recipe_switch(sek_project):
    output = run_experiment(sek_project, "-S", "M=100", status=255)
    assert "dvc exp run -S sek.embedding=learned -S M=100" in output
    assert "failed to reproduce 'prepare'" in output

    commit_all(sek_project)  # Now like a released project that has an unused M.
    defaults = flatten_params(Params().model_dump())
    for name in ("paper", "accurate"):
        options = run_command(sek_project, "scenelab", "recipe", name).split()
        run_experiment(sek_project, "prepare", *options)
        values = flatten_params(read_params(sek_project / "params.yaml").model_dump())
        for key in ("M", *RECIPES["accurate"]):
            assert values[key] == (defaults | RECIPES[name])[key]


def test_documented_sweep_gives_scores_and_extracts_nothing(sek_project):
    set_params(sek_project, {"classes": {7: "a forest", "city": "a city"}})
    run_command(sek_project, "dvc", "repro")
    commit_all(sek_project)
    feature_cache = get_kind_directory("features")
    assert any(feature_cache.iterdir())
    shutil.rmtree(feature_cache)

    manual = (REPOSITORY / "docs/experiments.md").read_text("utf-8")
    queue, run_all, show = re.search(r"dvc exp run --queue .*\n.*\n.*", manual)[0].splitlines()
    assert show == SHOW_SWEEP_COMMAND
    run_command(sek_project, "sh", "-c", f"{queue} && {run_all}")
    assert not feature_cache.exists()
    rows = [row for row in show_sweep(sek_project) if "[" in row["Experiment"]]
    assert sorted(row["M"] for row in rows) == ["100", "200", "300"]
    for row in rows:
        assert 0 <= float(row["validation_accuracy"]) <= 1
        assert 0 <= float(row["mean_class_accuracy"]) <= 1


def test_demo_survives_an_experiment_and_a_pull_and_keeps_added_images(project, tmp_path):
    demo = project / "scenelab/datasets/demo.py"
    demo.write_text(re.sub(r"PER_CLASS = \d+", "PER_CLASS = 3", demo.read_text()))
    set_params(project, {"dataset": "data/demo"})
    assert re.search(r"Tested on 6 generated demo images", run_command(project, "dvc", "repro"))
    run_command(project, "dvc", "remote", "add", "--default", "store", tmp_path / "remote")
    run_command(project, "dvc", "push")
    commit_all(project)
    output = run_experiment(project, "--temp", "-S", "bow.kernel=chi2")
    assert parse_executed_stages(output) == {"prepare", "train_bow", "evaluate@bow", "report"}

    clone = tmp_path / "clone"
    run_command(tmp_path, "git", "clone", project, clone)
    run_command(clone, "dvc", "pull")
    assert parse_executed_stages(run_command(clone, "dvc", "repro")) == {"prepare"}
    output = run_command(clone, "scenelab", "predict", "models/bow.safetensors", "data/demo/city")
    assert "\tcity\t" in output

    added_image = draw_dataset(clone / "data/demo", ["city", "forest"], [77]) / "city/77.jpg"
    run_command(clone, "dvc", "repro", "--force", "prepare")
    assert added_image.exists()
    assert "city/77.jpg" in (clone / "data/manifest.csv").read_text()
