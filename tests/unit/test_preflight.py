"""The checks at the start of `dvc repro`, and the guard around each stage."""

import os

import pytest

from scenelab.errors import ScenelabError
from scenelab.params import read_params
from scenelab.project.dvc_file import build_project_stages, render_repository_dvc_file
from scenelab.project.git import run_git
from scenelab.project.guard import guard_stage
from scenelab.project.preflight import BASELINE_VARIABLE, check_params, check_project
from scenelab.project.templates import build_params_document
from scenelab.project.yaml_editing import dump_yaml
from tests.projects import commit_all, set_params

DEFAULT_PARAMS_TEXT = dump_yaml(
    build_params_document({"dataset": "images", "sek.embedding": "none"})
)


def write_stages(project, methods):
    (project / "dvc.yaml").write_text(dump_yaml({"stages": build_project_stages(methods)}))


def write_lock(project, stage_name, values):
    lock = {"stages": {stage_name: {"params": {"params.yaml": values}}}}
    (project / "dvc.lock").write_text(dump_yaml(lock))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current directory: a committed SEK project with `sek.embedding: none` and no dataset."""
    monkeypatch.chdir(tmp_path)
    write_stages(tmp_path, ["sek"])
    (tmp_path / "params.yaml").write_text(DEFAULT_PARAMS_TEXT)
    run_git(tmp_path, "init")
    commit_all(tmp_path)
    return tmp_path


@pytest.fixture
def experiment(project, monkeypatch):
    monkeypatch.setenv(BASELINE_VARIABLE, "HEAD")
    return project


def test_experiment_with_unused_m_stops_with_the_command(experiment):
    set_params(experiment, {"M": 100})
    with pytest.raises(ScenelabError, match=r"dvc exp run -S sek\.embedding=learned -S M=100$"):
        check_params(experiment)


def test_experiment_with_m_stops_in_a_bag_of_words_project(experiment):
    write_stages(experiment, ["bow"])
    set_params(experiment, {"M": 100, "sek.embedding": "learned"})
    with pytest.raises(ScenelabError, match=r"dvc exp run -S bow\.words=100$"):
        check_params(experiment)


@pytest.mark.parametrize("changes", [{"seed": 1}, {"M": 100, "sek.embedding": "random"}])
def test_experiment_without_unused_m_passes_silently(experiment, capsys, changes):
    set_params(experiment, changes)
    check_params(experiment)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("experiment_m", [100, 200], ids=["unchanged", "reset by the recipe"])
def test_committed_unused_m_passes_with_a_note(experiment, capsys, experiment_m):
    set_params(experiment, {"M": 100})
    commit_all(experiment)
    set_params(experiment, {"M": experiment_m})
    check_params(experiment)
    assert f"M={experiment_m} has no effect" in capsys.readouterr().err


def test_m_left_by_the_previous_experiment_passes(experiment):
    write_lock(experiment, "train_sek", {"M": 100, "sek": {"embedding": "learned"}})
    set_params(experiment, {"M": 100})
    check_params(experiment)


def test_unused_m_outside_an_experiment_passes_with_a_note(project, capsys):
    set_params(project, {"M": 100})
    check_params(project)
    assert "-S sek.embedding=learned -S M=100" in capsys.readouterr().err


def test_dataset_variable_replaces_only_a_recorded_dataset(project, monkeypatch):
    monkeypatch.setenv("SCENELAB_DATASET", str(project / "copy"))
    check_params(project)
    assert read_params().root == project / "copy"

    set_params(project, {"dataset": "imgaes"})
    with pytest.raises(ScenelabError, match=r"dataset='imgaes' doesn't exist.*'images'"):
        check_params(project)

    write_lock(project, "prepare", {"dataset": "imgaes"})
    check_params(project)


@pytest.mark.parametrize(
    ("classes_text", "expected_text"),
    [
        ("{7: a seven, küche: }", '{"7": a seven, küche: }'),
        (
            "\r\n  007: spy  # 1\r\n  a: b\r\n  1.10:",
            '\r\n  "007": spy  # 1\r\n  a: b\r\n  "1.10":',
        ),
        ("{2020-01-01: a day, true: x, '8': y}", '{"2020-01-01": a day, "true": x, \'8\': y}'),
        ("{kitchen: a room}", "{kitchen: a room}"),
    ],
)
def test_non_string_class_names_are_quoted_in_place(project, classes_text, expected_text):
    path = project / "params.yaml"
    path.write_bytes(f"\ufeff# Mine.\nclasses: {classes_text}\nseed:   1\n".encode())
    check_params(project)
    assert path.read_bytes().decode() == f"\ufeff# Mine.\nclasses: {expected_text}\nseed:   1\n"


@pytest.mark.parametrize("changes", [{"bow.kernel": "chi"}, {"dataset": 7}])
def test_invalid_parameter_fails_prepare_and_not_version(project, changes):
    set_params(project, changes)
    check_project(project)
    with pytest.raises(ScenelabError, match=next(iter(changes))):
        check_params(project)


def test_dataset_containing_outputs_is_rejected_despite_an_invalid_parameter(project):
    set_params(project, {"dataset": "data", "M": 0})
    with pytest.raises(ScenelabError, match="the pipeline writes"):
        check_project(project)


def run_guarded_edit(project, path, old_text, new_text):
    (project / "dvc.yaml").write_text(render_repository_dvc_file())
    for name in ("data/manifest.csv", "scenelab/methods/sek/head.py"):
        (project / name).parent.mkdir(parents=True)
        (project / name).write_text("original")
        os.utime(project / name, (0, 0))
    with guard_stage("train_sek"):
        (project / path).write_text((project / path).read_text().replace(old_text, new_text))


@pytest.mark.parametrize(
    ("path", "old_text", "new_text", "expected_name"),
    [
        ("params.yaml", "M: 200", "M: 100", "M"),
        ("scenelab/methods/sek/head.py", "original", "edited", "scenelab/methods/sek/head.py"),
        ("data/manifest.csv", "original", "edited", "data/manifest.csv"),
    ],
)
def test_stage_fails_if_a_dependency_changes_while_it_runs(
    project, capsys, path, old_text, new_text, expected_name
):
    with pytest.raises(SystemExit, match="1"):
        run_guarded_edit(project, path, old_text, new_text)
    assert f"error: {expected_name} changed while train_sek ran" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("path", "old_text", "new_text"),
    [("params.yaml", "words: 200", "words: 30"), ("data/manifest.csv", "original", "original")],
)
def test_stage_passes_if_its_dependencies_keep_their_content(project, path, old_text, new_text):
    run_guarded_edit(project, path, old_text, new_text)


def test_numeric_labels_in_recall_targets_are_quoted(project):
    path = project / "params.yaml"
    text = path.read_text().replace("task: multiclass", "task: multilabel")
    path.write_text(text.replace("min_recall: {}", "min_recall: {7: 0.9, sea: 0.8}"))
    check_params(project)
    assert 'min_recall: {"7": 0.9, sea: 0.8}' in path.read_text()
