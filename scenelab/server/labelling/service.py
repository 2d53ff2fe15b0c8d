"""Open a directory or a project, and serve its labelling page."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from scenelab.datasets.label_sets import MULTILABEL
from scenelab.datasets.readers.formats.table.reader import MAIN_TABLE
from scenelab.errors import ScenelabError, escape_control_characters, format_list
from scenelab.params import Params, read_params
from scenelab.recipes import DEFAULT_RECIPE, build_params
from scenelab.retrieval.index import EmbeddingIndex, list_image_paths
from scenelab.server.application import serve_routes
from scenelab.server.labelling.image_access import find_unusable_images
from scenelab.server.labelling.label_workspace import LabelWorkspace
from scenelab.server.labelling.review_workspace import AUDIT_PATH, ReviewWorkspace
from scenelab.server.labelling.routes import Workspace, add_workspace_routes


class Project(NamedTuple):
    directory: Path
    root: Path  # Its dataset.
    params: Params


def serve_labelling_page(
    directory: Path,
    class_names: Sequence[str],
    port: int,
    *,
    is_multilabel: bool = False,
    recipe: str | None = None,
) -> None:
    """Serve the page on loopback until SIGTERM or SIGINT. See `open_workspaces`."""
    with open_workspaces(
        directory, class_names, is_multilabel=is_multilabel, recipe=recipe
    ) as workspaces:
        first = workspaces[0]

        def add_routes(application: web.Application) -> None:
            add_workspace_routes(application, workspaces)
            if isinstance(first, LabelWorkspace):  # Not earlier, in case the port is in use.
                first.start_extraction()

        verb = "Labelling" if isinstance(first, LabelWorkspace) else "Reviewing"
        serve_routes(add_routes, f"{verb} {escape_control_characters(first.root)}", port=port)


@contextmanager
def open_workspaces(
    directory: Path,
    class_names: Sequence[str] = (),
    *,
    is_multilabel: bool = False,
    recipe: str | None = None,
) -> Iterator[list[Workspace]]:
    """Yield what can be done in `directory`, with the page to open first.

    A project, or the dataset of the project in the working directory, can be reviewed. It can be
    labelled only if its labels come from labels.csv, since a new one would override them.

    Args:
        directory: A directory of images, or a project.
        class_names: Classes to add.
        is_multilabel: Whether to switch to the multi-label task.
        recipe: The recipe whose backbone embeds the images, or None for the default. A project
            has its own.

    Raises:
        ScenelabError: If there is nothing to label or review, or a file or name is invalid.
    """
    project = _find_project(directory)
    root = project.root if project else directory
    can_label = project is None or (root / MAIN_TABLE).exists()
    if not can_label and (class_names or is_multilabel):
        raise ScenelabError(
            "--class and --multi-label don't apply to a project's review; set `classes` or `task` "
            "in its params.yaml"
        )
    if project and recipe:
        raise ScenelabError(
            f"--recipe {recipe} doesn't apply to a project, whose backbone is set in "
            f"{project.directory / 'params.yaml'}; leave it out"
        )
    with ExitStack() as stack:
        workspaces: list[Workspace] = []
        if can_label:
            params = project.params if project else build_params(recipe or DEFAULT_RECIPE)
            index = stack.enter_context(EmbeddingIndex(root, params.extract, _list_images(root)))
            workspace = LabelWorkspace(index, params.split)
            is_multilabel = is_multilabel or params.task == MULTILABEL
            workspace.apply_options(class_names, is_multilabel=is_multilabel)
            workspaces.append(workspace)
        if project and (not can_label or (project.directory / AUDIT_PATH).exists()):
            position = 0 if directory == project.directory else len(workspaces)
            workspaces.insert(position, ReviewWorkspace(*project))
        yield workspaces


def _find_project(directory: Path) -> Project | None:
    """Return the project in `directory`, or the working directory's if that is its dataset."""
    for candidate in (directory, Path()):
        if not all((candidate / name).is_file() for name in ("params.yaml", "dvc.yaml")):
            continue
        try:
            params = read_params(candidate / "params.yaml")
        except ScenelabError:
            if candidate is directory:
                raise
            continue  # The working directory may be another tool's DVC project.
        with chdir(candidate):
            root = params.root.absolute()
        if candidate is directory:
            return Project(directory, root, params)
        if root.resolve() == directory.resolve():
            return Project(candidate, directory, params)
    return None


def _list_images(root: Path) -> list[str]:
    """Return the images that the page can show, and print what the user should know."""
    paths = list_image_paths(root)
    if not os.access(root, os.W_OK):
        raise ScenelabError(f"{root} is read-only, so its {MAIN_TABLE} can't be written")
    reasons = find_unusable_images(root, paths)
    omissions = format_list((f"{path} ({reason})" for path, reason in reasons.items()), 3)
    if len(reasons) == len(paths):
        raise ScenelabError(f"{root} has no image that the page can show: {omissions}")
    if reasons:
        print(f"Not shown: {omissions}", file=sys.stderr)
    if not (root / MAIN_TABLE).exists() and any("/" in path for path in paths):
        note = f"Once {MAIN_TABLE} exists, training takes labels from it, not from directory names."
        print(note, file=sys.stderr)
    return [path for path in paths if path not in reasons]
