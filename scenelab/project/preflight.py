"""Checks that run at the start of `dvc repro`, before any costly stage."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from scenelab.errors import ScenelabError, format_list
from scenelab.files import expand_user, resolve_project_path, write_file
from scenelab.params import LABEL_TARGET_NAMES, Params, parse_yaml, read_params, validate_params
from scenelab.project.dvc_file import Stage, build_upgraded_stages, get_stage_body
from scenelab.project.git import run_git
from scenelab.project.stage_specs import list_supported_methods
from scenelab.project.yaml_editing import quote_non_string_keys

# `dvc exp run` sets this to the commit that the experiment is based on.
BASELINE_VARIABLE = "DVC_EXP_BASELINE_REV"


def check_project(root: Path) -> None:
    """Make the checks that must precede `prepare`, whose outputs DVC deletes before it runs.

    The `version` stage calls this. It leaves invalid parameters to `prepare`, since a failure of
    `version` suggests a broken installation.

    Raises:
        ScenelabError: If `scenelab upgrade` is due, or the dataset contains an output's path.
    """
    stages = read_stages(root)
    _check_methods_support_task(stages, read_task(root))
    if build_upgraded_stages(stages):
        raise ScenelabError(
            "this project's pipeline is for another version of scenelab; run `scenelab upgrade`"
        )
    dataset = _read_yaml(root / "params.yaml").get("dataset")
    if not dataset or not isinstance(dataset, str):
        return
    dataset_directory = Params(dataset=dataset).root
    if dataset_directory.resolve().is_relative_to(root.resolve()):
        from scenelab.datasets.contents import check_no_pipeline_outputs  # Slow to import.

        check_no_pipeline_outputs(dataset_directory, [root.resolve()])


def check_params(root: Path) -> None:
    """Validate params.yaml, and reject values that would otherwise be silently ignored.

    The `prepare` stage calls this. It also quotes class names that YAML doesn't read as strings.

    Raises:
        ScenelabError: If a parameter is invalid, `SCENELAB_DATASET` would replace a mistyped
            `dataset`, or an experiment changes an unused `M`.
    """
    params = read_params(root / "params.yaml")
    _check_methods_support_task(read_stages(root), params.task)
    _check_dataset_is_not_mistyped(root, params)
    _check_m_is_used(root, params)
    _quote_class_names(root / "params.yaml")


def explain_unused_m(params: Params, stages: Mapping[str, Stage]) -> str | None:
    """Return why `M` has no effect and how to use it, or None if one of `stages` uses it."""
    stage_names = {
        name for name, stage in stages.items() if "M" in get_stage_body(stage).get("params", ())
    }
    if not stage_names:
        return (
            f"M={params.M} has no effect, since this project doesn't train SEK. "
            "To change the size of the bag of words' vocabulary, run:\n"
            f"  dvc exp run -S bow.words={params.M}"
        )
    if stage_names == {"train_sek"} and params.sek.embedding == "none":
        return (
            f"M={params.M} has no effect, since sek.embedding=none has no cosine layer. "
            f"To train one of {params.M} neurons, run:\n"
            f"  dvc exp run -S sek.embedding=learned -S M={params.M}"
        )
    return None


def read_stages(root: Path) -> dict[str, Stage]:
    """Return the `stages` of the project's dvc.yaml."""
    return _read_yaml(root / "dvc.yaml").get("stages") or {}


def read_task(root: Path) -> str:
    """Return the `task` parameter, or its default if it is invalid, which `prepare` reports."""
    with suppress(ScenelabError):
        return validate_params({"task": _read_yaml(root / "params.yaml").get("task")}).task
    return Params().task


def _check_methods_support_task(stages: Mapping[str, Stage], task: str) -> None:
    if "train_bow" not in stages or "bow" in list_supported_methods(task):
        return
    remedy = "run `scenelab upgrade` to remove its stages"
    if "version" not in stages:  # A clone of this repository.
        remedy = "create a project without it with `scenelab init`, or use `scenelab train`"
    raise ScenelabError(f"the bag of words doesn't support task={task}; {remedy}")


def _check_dataset_is_not_mistyped(root: Path, params: Params) -> None:
    """`SCENELAB_DATASET` may replace only a `dataset` that was committed or has been run."""
    configured_directory = resolve_project_path(expand_user(params.dataset))
    if params.root == configured_directory:
        return
    recorded_datasets = _list_recorded_values(root, "prepare", "dataset")
    if recorded_datasets and params.dataset not in recorded_datasets:
        raise ScenelabError(
            f"dataset={params.dataset!r} doesn't exist, and SCENELAB_DATASET={params.root} "
            f"replaces only the recorded value, {recorded_datasets[0]!r}. Correct `dataset` in "
            "params.yaml, or commit that file if the new path is right on other machines."
        )


def _check_m_is_used(root: Path, params: Params) -> None:
    """Stop an experiment that sets an unused `M` to a new value. Otherwise print a note.

    A recorded value passes because older projects may have one, and the default passes because
    `scenelab recipe` sets it.
    """
    message = explain_unused_m(params, read_stages(root))
    if message is None:
        return
    known_values = [Params().M, *_list_recorded_values(root, "train_sek", "M")]
    if BASELINE_VARIABLE in os.environ and params.M not in known_values:
        raise ScenelabError(message)
    if any(value != params.M for value in known_values):
        print(f"Note: {message}", file=sys.stderr)


def _list_recorded_values(root: Path, stage_name: str, key: str) -> list[Any]:
    """List the values of a top-level parameter in the baseline commit and in dvc.lock."""
    documents = []
    revision = os.environ.get(BASELINE_VARIABLE, "HEAD")
    with suppress(ScenelabError):  # The project may have no commit.
        committed_text = run_git(root, "show", f"{revision}:./params.yaml")
        documents.append(parse_yaml(committed_text.encode(), "params.yaml"))
    with suppress(ScenelabError, FileNotFoundError, KeyError):  # The stage may never have run.
        locked_stage = _read_yaml(root / "dvc.lock")["stages"][stage_name]
        documents.append(locked_stage["params"]["params.yaml"])
    return [document[key] for document in documents if key in document]


def _quote_class_names(path: Path) -> None:
    """DVC sorts a parameter's keys to hash it, and crashes on `7` beside `kitchen`."""
    values = _read_yaml(path)
    mappings: dict[tuple[str, ...], Any] = {("classes",): values.get("classes")}
    for name in LABEL_TARGET_NAMES:
        mappings["accept", name] = values.get("accept", {}).get(name)
    for keys, mapping in mappings.items():
        if isinstance(mapping, dict) and not all(isinstance(name, str) for name in mapping):
            text, names = quote_non_string_keys(path.read_bytes().decode(), *keys)
            write_file(path, text)
            print(
                f"Quoted class names in {path.name}, since DVC needs strings: {format_list(names)}"
            )


def _read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(path.read_bytes(), path.name)
