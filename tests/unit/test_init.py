"""`scenelab init`, without running the project that it creates."""

import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from scenelab.cli.app import app
from scenelab.errors import ScenelabError
from scenelab.params import read_params
from scenelab.project import init, shell
from scenelab.project.git import run_git
from scenelab.project.init import init_project
from scenelab.project.requirement import LOCAL_INSTALL_ADVICE, Requirement
from tests.commands import write_tagged_dataset
from tests.projects import REPOSITORY


def create_dataset(directory):
    """`init` lists the files, but doesn't decode them."""
    for path in ("city/0.jpg", "city/1.jpg", "forest/2.jpg", "forest/3.jpg"):
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(path.encode())
    return directory


@pytest.fixture
def dataset(tmp_path):
    return create_dataset(tmp_path / "my images")


def test_init_commits_the_python_version(tmp_path, dataset):
    init_project(tmp_path / "project", dataset, "accurate", "auto")
    committed_version = run_git(tmp_path / "project", "show", "HEAD:.python-version")
    assert committed_version == (REPOSITORY / ".python-version").read_text().strip()


def test_init_keeps_a_matching_python_version_file(tmp_path, dataset):
    patch_version = (REPOSITORY / ".python-version").read_text().strip() + ".2"
    (tmp_path / ".python-version").write_text(patch_version)
    init_project(tmp_path, dataset, "accurate", "auto")
    assert run_git(tmp_path, "show", "HEAD:.python-version") == patch_version


def test_dataset_inside_the_project_is_relative_and_ignored(tmp_path):
    init_project(tmp_path, create_dataset(tmp_path / "images [new]"), "paper", "auto")
    assert read_params(tmp_path / "params.yaml").dataset == "images [new]"
    assert run_git(tmp_path, "status", "--short") == ""


def test_overrides_take_precedence_over_the_recipe(tmp_path, dataset):
    overrides = ["sek.embedding=random", "M=50", "classes.7=a seven", "classes.city=a city, by day"]
    messages = init_project(tmp_path, dataset, "accurate", "auto", overrides=overrides)
    params = read_params(tmp_path / "params.yaml")
    assert (params.sek.embedding, params.M, params.extract.cells) == ("random", 50, "pool")
    assert params.classes == {"7": "a seven", "city": "a city, by day"}
    assert "# neurons in the cosine layer" in (tmp_path / "params.yaml").read_text()
    assert "no effect" not in "".join(messages)


def test_override_of_unused_m_is_reported(tmp_path, dataset):
    messages = init_project(tmp_path, dataset, "accurate", "auto", overrides=["M=50"])
    assert "-S sek.embedding=learned -S M=50" in "".join(messages)


def test_printed_command_resolves_a_required_parameter(tmp_path):
    dataset = create_dataset(tmp_path / "my images")
    rows = ["file,first guess,second guess"]
    for index, path in enumerate(sorted(dataset.glob("*/*.jpg"))):
        rows.append(f"{path.name},{'ab'[index // 2]}room,{'cd'[index % 2]}room")
        path.rename(dataset / path.name)
    (dataset / "labels.csv").write_text("\n".join(rows))
    project = tmp_path / "project"
    with pytest.raises(ScenelabError) as raised:
        init_project(project, dataset, "paper", "auto", ["bow"], ["seed=3"])
    assert not project.exists()

    program, *arguments = shlex.split(str(raised.value).splitlines()[-1])
    assert program == "scenelab"
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    params = read_params(project / "params.yaml")
    assert params.split.label_column in ("first guess", "second guess")
    assert (params.seed, params.sek.embedding) == (3, "learned")
    assert "train_sek" not in (project / "dvc.yaml").read_text()


@pytest.mark.parametrize("has_remote", [False, True])
def test_wheel_advice_is_printed_only_with_a_remote(tmp_path, dataset, monkeypatch, has_remote):
    monkeypatch.setattr(init, "find_installed_requirement", lambda: Requirement("file:///clone"))
    if has_remote:
        run_git(tmp_path, "init")
        run_git(tmp_path, "remote", "add", "origin", str(tmp_path / "remote.git"))
    messages = init_project(tmp_path, dataset, "accurate", "auto")
    assert (LOCAL_INSTALL_ADVICE in messages) == has_remote
    lines = (tmp_path / "requirements.txt").read_text().splitlines()
    assert lines == ["scenelab @ file:///clone", f"# {LOCAL_INSTALL_ADVICE}"]


@pytest.mark.parametrize(
    ("directory", "dataset_name", "existing_file", "overrides", "expected_message"),
    [
        ("project", "images", "params.yaml", [], "already has params.yaml"),
        ("project", "images", ".python-version", [], "already has .python-version"),
        ("project", "images", "results/report.html", [], "already has results/report.html"),
        ("project", "images", None, ["M=0"], "M: .*not 0"),
        ("images/project", "images", None, [], "inside its dataset"),
        (".", "data", None, [], "the pipeline writes to"),
        ("project", "${images}", None, [], "reads as a variable"),
    ],
)
def test_failed_init_writes_nothing(
    tmp_path, directory, dataset_name, existing_file, overrides, expected_message
):
    dataset = create_dataset(tmp_path / dataset_name)
    if existing_file:
        link = tmp_path / directory / existing_file
        link.parent.mkdir(parents=True)
        link.symlink_to("missing")
    paths_before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ScenelabError, match=expected_message):
        init_project(tmp_path / directory, dataset, "accurate", "auto", overrides=overrides)
    assert sorted(tmp_path.rglob("*")) == paths_before


def test_commands_are_quoted_for_cmd_exe(monkeypatch):
    directory = Path("my project")
    monkeypatch.setattr(shell, "IS_WINDOWS", True)
    assert shell.format_cd_command(directory) == 'pushd "my project"'
    assert shell.format_command("-S", "a.b=R&D", "D:\\a b\\") == '-S "a.b=R&D" "D:\\a b\\\\"'


@pytest.fixture
def tagged_dataset(tmp_path):
    write_tagged_dataset(tmp_path / "tags", image_count=8)
    return tmp_path / "tags"


def test_several_labels_choose_the_task_and_leave_out_the_bag_of_words(tmp_path, tagged_dataset):
    overrides = ["accept.min_recall.red=0.9"]
    messages = init_project(tmp_path, tagged_dataset, "accurate", "auto", overrides=overrides)
    params = read_params(tmp_path / "params.yaml")
    assert (params.task, params.accept.min_recall) == ("multilabel", {"red": 0.9})
    assert "Task: multilabel" in "".join(messages)
    assert "bow" not in (tmp_path / "dvc.yaml").read_text()


def test_given_task_takes_precedence(tmp_path, dataset):
    messages = init_project(tmp_path, dataset, "accurate", "auto", overrides=["task=multilabel"])
    assert read_params(tmp_path / "params.yaml").task == "multilabel"
    assert "Task:" not in "".join(messages)


def test_bag_of_words_alone_refuses_several_labels(tmp_path, tagged_dataset):
    with pytest.raises(ScenelabError, match="doesn't support task=multilabel"):
        init_project(tmp_path / "project", tagged_dataset, "accurate", "auto", ["bow"])
    assert not (tmp_path / "project").exists()
