"""The files that a project copies from the installed scenelab."""

from collections.abc import Mapping
from typing import Any

from scenelab.params import Params, set_params
from scenelab.project.yaml_editing import load_editable_yaml
from scenelab.version import PACKAGE_DIRECTORY, PIPELINE_DIRECTORY

WORKFLOW_FILE = ".github/workflows/gate.yml"
PYTHON_VERSION_FILE = ".python-version"
PATTERN_FILES = (".dvc/.gitignore", ".dvcignore", ".gitattributes", ".gitignore")
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def read_template(name: str) -> str:
    """Return the text of this repository's file `name`, of which a wheel holds a copy."""
    return (PIPELINE_DIRECTORY / name).read_text("utf-8")


def read_workflow() -> str:
    """Return the text of a project's GitHub Actions workflow."""
    return (PACKAGE_DIRECTORY / "project/gate.yml").read_text("utf-8")


def read_python_version() -> str:
    """Return the Python version that scenelab requires, as `major.minor`."""
    return read_template(PYTHON_VERSION_FILE).strip()


def is_required_python_version(version: str) -> bool:
    """Return whether the text of a .python-version file names that version or a patch of it."""
    return version.strip().split(".")[:2] == read_python_version().split(".")


def build_params_document(values: Mapping[str, object]) -> Any:
    """Return params.yaml as an editable document with its comments.

    Args:
        values: Values by dotted name. Every other parameter has its default, even where this
            repository's params.yaml was edited.
    """
    document = load_editable_yaml(PIPELINE_DIRECTORY / "params.yaml")
    for key, default in Params().model_dump().items():
        if isinstance(default, dict) and default:
            document[key].update(default)  # In place, which keeps the group's comments.
        else:
            document[key] = default
    set_params(document, values)
    return document
