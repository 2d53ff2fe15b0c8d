"""`scenelab upgrade`, on a current project that is made to look older."""

import pytest

from scenelab.errors import ScenelabError
from scenelab.params import read_params
from scenelab.project import upgrade
from scenelab.project.git import run_git
from scenelab.project.init import init_project
from scenelab.project.preflight import check_project
from scenelab.project.requirement import LOCAL_INSTALL_ADVICE, Requirement
from scenelab.project.templates import WORKFLOW_FILE, read_python_version
from scenelab.project.upgrade import OLD_CI_DATA_ADVICE, upgrade_project
from tests.projects import commit_all, set_params
from tests.unit.test_init import create_dataset

OLD_WORKFLOW = "path: |\n  ~/.cache/scenelab\n"


def append_text(path, text):
    path.write_text(path.read_text() + text)


@pytest.fixture
def current_project(tmp_path):
    init_project(tmp_path, create_dataset(tmp_path / "images"), "accurate", "auto")
    return tmp_path


@pytest.fixture
def old_project(current_project):
    pipeline = current_project / "dvc.yaml"
    text = pipeline.read_text().replace("pipeline: ", "older: ")
    pipeline.write_text(text.replace("      - data/groups.csv\n", ""))
    (current_project / WORKFLOW_FILE).write_text(OLD_WORKFLOW)
    (current_project / ".python-version").unlink()
    commit_all(current_project)
    return current_project


def test_current_project_is_unchanged(current_project):
    assert upgrade_project(current_project) == ["The project is up to date."]
    assert run_git(current_project, "status", "--short") == ""


def test_upgrade_gives_the_files_that_init_writes(old_project):
    messages = upgrade_project(old_project)
    assert "Created .python-version" in messages
    assert OLD_CI_DATA_ADVICE in messages
    commit_all(old_project)
    assert run_git(old_project, "diff", "HEAD~2") == ""


def test_other_python_version_is_committed_and_replaced(current_project):
    (current_project / ".python-version").write_text("3.11\n")
    upgrade_project(current_project)
    assert run_git(current_project, "show", "HEAD:.python-version") == "3.11"
    assert (current_project / ".python-version").read_text() == f"{read_python_version()}\n"


def test_renamed_workflow_is_reported_and_not_recreated(old_project):
    (old_project / WORKFLOW_FILE).rename(old_project / ".github/workflows/mine.yaml")
    assert "mine.yaml still caches" in "".join(upgrade_project(old_project))
    assert not (old_project / WORKFLOW_FILE).exists()


def test_new_parameters_are_inserted_with_their_comments(old_project):
    path = old_project / "params.yaml"
    expected_text = path.read_text()
    removed_keys = ("task:", "classes:", "  path_column:", "  group_column:", "  encoding: null")
    lines = expected_text.partition("\naccept:")[0].splitlines(keepends=True)
    path.write_text("".join(line for line in lines if not line.startswith(removed_keys)))
    upgrade_project(old_project)
    assert path.read_text() == expected_text


@pytest.mark.parametrize(
    ("classes_text", "expected_classes"),
    [
        ("{}", {"7": "", "attic": ""}),
        ("null", {"7": "", "attic": ""}),
        ("\n  attic: a loft", {"7": "", "attic": "a loft"}),
    ],
)
def test_classes_of_corrections_are_declared(old_project, classes_text, expected_classes):
    path = old_project / "params.yaml"
    path.write_text(path.read_text().replace("classes: {}", f"classes: {classes_text}"))
    (old_project / "corrections.csv").write_text(
        "path,label\ncity/0.jpg,attic\ncity/1.jpg,forest\nforest/2.jpg,7\n"
    )
    upgrade_project(old_project)
    assert read_params(path).classes == expected_classes
    assert upgrade_project(old_project) == ["The project is up to date."]


def test_corrections_are_checked_later_if_the_dataset_is_absent(old_project):
    (old_project / "corrections.csv").write_text("path,label\ncity/0.jpg,attic\n")
    set_params(old_project, {"dataset": "moved"})
    assert "Run `scenelab upgrade` again" in "".join(upgrade_project(old_project))
    (old_project / "images").rename(old_project / "moved")
    upgrade_project(old_project)
    assert read_params(old_project / "params.yaml").classes == {"attic": ""}


def test_nothing_changes_if_edits_cannot_be_committed(old_project):
    append_text(old_project / WORKFLOW_FILE, "# An edit.\n")
    hook = old_project / ".git/hooks/pre-commit"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\nexit 1")
    hook.chmod(0o755)
    with pytest.raises(ScenelabError, match="commit the project first"):
        upgrade_project(old_project)
    assert run_git(old_project, "diff", "--name-only", "HEAD") == WORKFLOW_FILE


def test_users_stage_with_a_new_stages_name_is_not_replaced(old_project):
    pipeline = old_project / "dvc.yaml"
    pipeline.write_text(pipeline.read_text().replace("scenelab stage audit", "python -m audit"))
    with pytest.raises(ScenelabError, match="the stage audit; rename yours"):
        upgrade_project(old_project)


def test_users_file_at_a_new_outputs_path_is_not_deleted(old_project):
    (old_project / "data").mkdir()
    (old_project / "data/groups.csv").write_text("The user's file.")
    with pytest.raises(ScenelabError, match=r"data/groups\.csv; rename yours"):
        upgrade_project(old_project)


def test_requirement_follows_the_installation_unless_that_is_local(old_project, monkeypatch):
    path = old_project / "requirements.txt"
    path.write_text("dvc-s3\nscenelab @ git+https://example.com/s@1\n")
    run_git(old_project, "remote", "add", "origin", str(old_project / "remote.git"))
    monkeypatch.setattr(upgrade, "find_installed_requirement", lambda: Requirement("file:///s"))
    assert LOCAL_INSTALL_ADVICE in upgrade_project(old_project)
    assert path.read_text() == "dvc-s3\nscenelab @ git+https://example.com/s@1\n"

    published = Requirement("https://example.com/s", "2")
    monkeypatch.setattr(upgrade, "find_installed_requirement", lambda: published)
    assert "Updated requirements.txt" in upgrade_project(old_project)
    assert path.read_text() == "dvc-s3\nscenelab @ git+https://example.com/s@2\n"


def test_multilabel_task_stops_the_pipeline_until_upgrade_removes_bow(current_project):
    set_params(current_project, {"task": "multilabel"})
    with pytest.raises(ScenelabError, match="doesn't support task=multilabel; run `scenelab upg"):
        check_project(current_project)
    assert "Removed the bag of words" in "".join(upgrade_project(current_project))
    assert "bow" not in (current_project / "dvc.yaml").read_text()
    check_project(current_project)
