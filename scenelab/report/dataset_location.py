"""Link the report to the dataset's files without revealing where they are.

A report may be shared, so it holds only a relative URL. Where that would spell out an absolute path
or the home directory, the page reads the URL from a git-ignored file instead. That file is a
stylesheet because a page opened from disk can't fetch JSON, and a script would weaken its CSP.
"""

import os
from pathlib import Path
from urllib.parse import quote

from scenelab.files import write_file

LOCATION_STYLESHEET = "data/dataset_location.css"  # Relative to the project directory.


def get_relative_dataset_url(root: Path) -> str | None:
    """Return the URL of the dataset directory relative to results/, or None if it is private.

    An absolute `root` outside the project also gives None, since a relative URL would then make
    the report depend on the project's location.
    """
    # A queued experiment runs in a temporary copy, but its report is read in the original project.
    project = Path(os.environ.get("DVC_ROOT") or Path.cwd())
    if root.is_relative_to(project):
        root = root.relative_to(project)
    if root.is_absolute() or _reveals_location(root, project):
        return None
    return _encode_url(".." / root)


def get_url_relative_to_report(root: Path, report_path: Path) -> str | None:
    """Return the URL of `root` from a report outside a project, or None if it is private."""
    report_directory = Path(os.path.abspath(report_path)).parent
    relative_root = _compute_relative_path(root, report_directory)
    if relative_root is None or _reveals_location(relative_root, report_directory):
        return None
    return _encode_url(relative_root)


def write_location_stylesheet(project_directory: Path, root: Path) -> None:
    """Store the location of `root` if the report has no relative URL, and else remove the file.

    A page from a web server may not load the absolute `file:` URL, so there is a relative one too.
    """
    path = project_directory / LOCATION_STYLESHEET
    if get_relative_dataset_url(root) is not None:
        path.unlink(missing_ok=True)
        return
    properties = f'--dataset-url: "{root.resolve().as_uri()}";'
    if relative_root := _compute_relative_path(root, project_directory / "results"):
        properties += f' --relative-dataset-url: "{_encode_url(relative_root)}";'
    write_file(path, f":root {{ {properties} }}\n")


def redact_paths(text: str, root: Path) -> str:
    """Shorten the dataset directory's absolute path to its name, and the home directory to `~`."""
    for directory, replacement in ((root.resolve(), root.name), (_get_home_directory(), "~")):
        if directory.name:  # The home directory of a container may be the filesystem root.
            text = text.replace(f"{directory}{os.sep}", f"{replacement}{os.sep}")
    return text


def _compute_relative_path(path: Path, start: Path) -> Path | None:
    """Return `path` relative to the directory `start`, or None if they are on different drives."""
    try:
        return Path(os.path.relpath(path, start))
    except ValueError:
        return None


def _encode_url(relative_path: Path) -> str:
    return quote(os.fsencode(relative_path.as_posix()))


def _reveals_location(relative_root: Path, project: Path) -> bool:
    """Return whether the path ascends to the filesystem root, or descends through home."""
    parts = Path(os.path.normpath(relative_root)).parts
    parent_count = parts.count("..")
    ancestor = Path(os.path.normpath(project.joinpath(*parts[:parent_count])))
    home = _get_home_directory()
    dataset = ancestor.joinpath(*parts[parent_count:])
    enters_home = dataset.is_relative_to(home) and not ancestor.is_relative_to(home)
    return enters_home or (parent_count > 0 and ancestor == ancestor.parent)


def _get_home_directory() -> Path:
    return Path(os.path.expanduser("~"))
