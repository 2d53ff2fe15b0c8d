"""Create a git and DVC project for a user's dataset."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from scenelab.backends.device import has_gpu
from scenelab.datasets.listing import read_labelled_samples
from scenelab.errors import ParameterRequiredError, ScenelabError, format_list
from scenelab.files import expand_user, write_file
from scenelab.params import parse_overrides
from scenelab.pipeline.task_choice import build_dataset_params
from scenelab.project import templates
from scenelab.project.dvc_file import build_project_stages, list_output_paths
from scenelab.project.git import commit_files, has_remote, run_git
from scenelab.project.preflight import explain_unused_m
from scenelab.project.requirement import LOCAL_INSTALL_ADVICE, find_installed_requirement
from scenelab.project.shell import format_command
from scenelab.project.stage_specs import list_supported_methods
from scenelab.project.yaml_editing import dump_yaml
from scenelab.recipes import DEFAULT_RECIPE, RECIPES

RESERVED_DIRECTORIES = ("features", "models", "results", ".dvc", ".git")


def init_project(
    directory: Path,
    dataset: Path,
    recipe: str,
    layout: str,
    methods: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> list[str]:
    """Write a project's files and commit them. Nothing is written if a check fails.

    Args:
        directory: The project directory, which need not exist.
        dataset: The dataset directory, which is only read.
        recipe: A key of `RECIPES`.
        layout: The value of `split.layout`.
        methods: The keys of `METHODS` to train. The default is all that support the task.
        overrides: `KEY=VALUE` strings, which take precedence over the other arguments.

    Returns:
        Messages for the user, starting with a summary of the dataset.

    Raises:
        ScenelabError: If a parameter or the dataset is invalid, or a file would be overwritten.
            Where setting a parameter resolves it, the message ends with the command to run.
    """
    override_values = parse_overrides(overrides)
    directory = expand_user(directory).resolve()
    dataset = expand_user(str(override_values.pop("dataset", dataset))).resolve()
    _check_locations(directory, dataset)
    dataset_value = _format_dataset_path(dataset, directory)
    values = {"dataset": dataset_value, "split.layout": layout} | override_values
    params, task_notes = build_dataset_params(dataset, recipe, values)
    document = templates.build_params_document(RECIPES[recipe] | values | {"task": params.task})
    try:
        listing = read_labelled_samples(dataset, params.split, params.task)
    except ParameterRequiredError as error:
        options = _list_options(recipe, layout, methods, overrides, error.settings)
        command = format_command("scenelab", "init", directory, "--dataset", dataset, *options)
        raise ScenelabError(f"{error}\nTo set that, run:\n  {command}") from None

    messages = [listing.format_summary(), *task_notes]
    supported_methods = list_supported_methods(params.task)
    if not set(methods) <= set(supported_methods):
        raise ScenelabError(
            f"the bag of words doesn't support task={params.task}; leave out `--method bow`"
        )
    if not methods and "bow" not in supported_methods:
        messages.append("The project trains SEK only, since the bag of words needs a single label.")

    stages = build_project_stages(methods or supported_methods)
    requirement = find_installed_requirement()
    files = {name: templates.read_template(name) for name in templates.PATTERN_FILES}
    files[".dvc/config"] = templates.DVC_CONFIG
    files["dvc.yaml"] = dump_yaml({"stages": stages})
    files["params.yaml"] = dump_yaml(document)
    files["requirements.txt"] = f"{requirement.text}\n"
    files[templates.WORKFLOW_FILE] = templates.read_workflow()
    if not _has_required_python_version(directory):
        files[templates.PYTHON_VERSION_FILE] = f"{templates.read_python_version()}\n"
    if dataset.is_relative_to(directory):
        files[".gitignore"] += f"/{_escape_gitignore_pattern(dataset_value)}\n"
    _check_paths_are_free(directory, [*files, "dvc.lock", *list_output_paths(stages)])

    directory.mkdir(parents=True, exist_ok=True)
    run_git(directory, "init")
    for name, text in files.items():
        write_file(directory / name, text)
    try:
        paths = sorted({*files, templates.PYTHON_VERSION_FILE})
        commit_files(directory, paths, "Start a scenelab project")
    except ScenelabError as error:
        messages.append(f"Commit the new files before `dvc exp run` ({error}).")

    unused_m_message = explain_unused_m(params, stages)
    if "M" in override_values and unused_m_message:
        messages.append(unused_m_message)
    has_default_backbone = params.extract.backbone == RECIPES[DEFAULT_RECIPE]["extract.backbone"]
    if has_default_backbone and "train_sek" in stages and has_gpu():
        messages.append(_format_large_recipe_advice())
    if requirement.is_local and has_remote(directory):
        messages.append(LOCAL_INSTALL_ADVICE)
    return messages


def _format_large_recipe_advice() -> str:
    options = []
    for name, value in RECIPES["large"].items():
        if value != RECIPES[DEFAULT_RECIPE].get(name):
            options += ["-S", f"{name}={value}"]
    return (
        "This machine has a GPU, so consider `--recipe large`, whose backbone is a 3.5 GB "
        "download. To compare it, after `dvc repro`:\n"
        f"  {format_command('dvc', 'exp', 'run', *options)}"
    )


def _check_locations(directory: Path, dataset: Path) -> None:
    if directory.is_relative_to(dataset):
        raise ScenelabError(
            f"the project {directory} would be inside its dataset {dataset}; "
            "choose a project directory outside the dataset"
        )
    is_reserved = any(dataset.is_relative_to(directory / name) for name in RESERVED_DIRECTORIES)
    if is_reserved or dataset == directory / "data":
        raise ScenelabError(
            f"the dataset {dataset} is in a directory that the pipeline writes to; "
            f"move it, for example to {directory / 'images'}"
        )
    if "${" in str(dataset):
        raise ScenelabError(
            f"the dataset path {dataset} contains ${{, which DVC reads as a variable; "
            "rename the directory"
        )


def _check_paths_are_free(directory: Path, paths: Iterable[str]) -> None:
    existing_paths = [path for path in paths if os.path.lexists(directory / path)]
    if existing_paths:
        raise ScenelabError(
            f"{directory} already has {format_list(existing_paths)}; choose a new directory"
        )


def _has_required_python_version(directory: Path) -> bool:
    path = directory / templates.PYTHON_VERSION_FILE
    return path.is_file() and templates.is_required_python_version(
        path.read_text("utf-8", errors="replace")
    )


def _format_dataset_path(dataset: Path, directory: Path) -> str:
    """Make the path relative to the project or to `~` if possible, to suit other machines."""
    if dataset.is_relative_to(directory):
        return dataset.relative_to(directory).as_posix()
    home = Path.home().resolve()
    if dataset.is_relative_to(home):
        return ("~" / dataset.relative_to(home)).as_posix()
    return dataset.as_posix()


def _escape_gitignore_pattern(path: str) -> str:
    return re.sub(r"[][*?\\ ]", r"\\\g<0>", path)


def _list_options(
    recipe: str,
    layout: str,
    methods: Sequence[str],
    overrides: Sequence[str],
    required_settings: dict[str, str],
) -> list[str]:
    """List the options of `scenelab init` that repeat a call, with `required_settings` added."""
    options = []
    if recipe != DEFAULT_RECIPE:
        options += ["--recipe", recipe]
    if layout != "auto" and "split.layout" not in required_settings:
        options += ["--layout", layout]
    if len(methods) == 1:
        options += ["--method", methods[0]]
    for override in overrides:
        if parse_overrides([override]).keys().isdisjoint(required_settings):
            options += ["-S", override]
    for name, value in required_settings.items():
        options += ["-S", f"{name}={value}"]
    return options
