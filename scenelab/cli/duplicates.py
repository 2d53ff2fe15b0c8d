"""`scenelab duplicates`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from scenelab.errors import ScenelabError, escape_control_characters, exit_on_error
from scenelab.files import expand_user, format_csv_row

if TYPE_CHECKING:
    from scenelab.datasets.duplicates.clusters import DuplicateScan


def run_duplicates(
    directory: Annotated[
        Path, Argument(metavar="DIR", help="A directory of images. It needs no labels.")
    ],
    as_csv: Annotated[bool, Option("--csv", help="Print a table of path and cluster.")] = False,
) -> None:
    """List the clusters of identical and near-duplicate images. No file is changed."""
    from scenelab.datasets.duplicates.clusters import scan_for_duplicates
    from scenelab.datasets.summary import format_skipped_section
    from scenelab.datasets.walk import find_images

    with exit_on_error():
        directory = expand_user(directory)
        if not directory.is_dir():
            raise ScenelabError(f"{directory} is not a directory; give one that holds images")
        paths = [path.relative_to(directory).as_posix() for path in find_images(directory)]
        if not paths:
            raise ScenelabError(f"{directory} holds no images")
        scan = scan_for_duplicates(directory, paths)
        for line in format_skipped_section(scan.unreadable):
            print(line, file=sys.stderr)
        if not scan.sha256_by_path:
            raise ScenelabError(f"no image in {directory} can be read")
        print(_format_table(scan) if as_csv else _format_clusters(scan), end="", flush=True)
        print(_format_totals(scan), file=sys.stderr)


def _format_table(scan: "DuplicateScan") -> str:
    rows = [(path, number) for number, paths in enumerate(scan.clusters, 1) for path in paths]
    return "".join(map(format_csv_row, [("path", "cluster"), *rows]))


def _format_clusters(scan: "DuplicateScan") -> str:
    lines = []
    for number, paths in enumerate(scan.clusters, 1):
        lines.append(f"Cluster {number}:")
        first_paths: dict[str, str] = {}
        for path in paths:
            first_path = first_paths.setdefault(scan.sha256_by_path[path], path)
            note = "" if first_path == path else f" (same bytes as {first_path})"
            lines.append(escape_control_characters(f"  {path}{note}"))
    return "".join(f"{line}\n" for line in lines)


def _format_totals(scan: "DuplicateScan") -> str:
    image_count, cluster_count = len(scan.sha256_by_path), len(scan.clusters)
    if not cluster_count:
        return f"No duplicates among {image_count} {'image' if image_count == 1 else 'images'}."
    return (
        f"{sum(map(len, scan.clusters))} of {image_count} images are in {cluster_count} "
        f"{'cluster' if cluster_count == 1 else 'clusters'}."
    )
