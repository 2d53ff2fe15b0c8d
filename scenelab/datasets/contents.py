"""List a dataset's files as the project that uses it sees them."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from scenelab.datasets.walk import FileTree, read_tree
from scenelab.errors import ScenelabError, escape_control_characters

PIPELINE_OUTPUTS = ("data/manifest.csv", "features", "models", "results/sek", "results/bow")


def scan_dataset(root: Path) -> FileTree:
    """List the files of the dataset at `root`, except those that `.dvcignore` excludes.

    Raises:
        ScenelabError: `root` is not a directory, or contains a broken symlink or pipeline outputs.
    """
    if not root.is_dir():
        raise ScenelabError(
            f"the dataset {root} is not a directory; correct the path. In a project, set "
            "`dataset` in params.yaml, or SCENELAB_DATASET for this machine alone"
        )
    # A temporary experiment runs in a copy of the project, and may read the original's dataset.
    candidates = (Path.cwd(), Path(os.environ.get("DVC_ROOT", "")))
    projects = [directory.resolve() for directory in candidates if (directory / ".dvc").is_dir()]
    check_no_pipeline_outputs(root, projects)
    tree = read_tree(root, _build_dvcignore_filter(root, projects))
    for link in tree.links:
        check_no_pipeline_outputs(root / link, projects)
    if tree.broken:  # The target may be a whole class on an unmounted drive.
        link = escape_control_characters(root / tree.broken[0])
        raise ScenelabError(f"{link} is a broken symlink; remove or repair it")
    return tree


def check_no_pipeline_outputs(directory: Path, projects: list[Path]) -> None:
    """Raise ScenelabError if `directory` contains an output of any of the resolved `projects`."""
    outputs = (project / name for project in projects for name in PIPELINE_OUTPUTS)
    if any(output.is_relative_to(directory.resolve()) for output in outputs):
        raise ScenelabError(
            f"the pipeline writes its own files in {escape_control_characters(directory)}, and "
            "would read its plots as samples; move the images to a directory of their own, and "
            "set `dataset` to it"
        )


def _build_dvcignore_filter(root: Path, projects: list[Path]) -> Callable[[str], bool]:
    """As in DVC, the nearest `.dvcignore` with a matching pattern decides."""
    enclosing = [
        (project, absolute_root.relative_to(project))
        for project in projects
        for absolute_root in (Path(os.path.abspath(root)), root.resolve())
        if absolute_root.is_relative_to(project)
    ]
    if not enclosing:
        return lambda path: False
    project, relative_root = enclosing[0]
    prefix = f"{relative_root.as_posix()}/"

    @cache
    def load_specs(directory: str) -> list[tuple[str, GitIgnoreSpec]]:
        """Return the specs that apply in `directory`, nearest first, with their directories."""
        inherited = load_specs(_get_parent(directory)) if directory else []
        file = project / directory / ".dvcignore"
        if not file.is_file():
            return inherited
        lines = file.read_text("utf-8", "replace").splitlines()
        return [(directory, GitIgnoreSpec.from_lines(map(str.strip, lines))), *inherited]

    def is_ignored(path: str) -> bool:
        path = prefix + path
        for directory, spec in load_specs(_get_parent(path)):
            is_match = spec.check_file(path.removeprefix(directory)).include
            if is_match is not None:
                return is_match
        return False

    if is_ignored(""):
        raise ScenelabError(f".dvcignore excludes the whole dataset {root}; remove that pattern")
    return is_ignored


def _get_parent(path: str) -> str:
    return path[: path.rfind("/", 0, -1) + 1]
