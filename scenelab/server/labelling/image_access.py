"""Decide which of a dataset's files the page may show."""

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

# labels.csv can't name a file whose path has a line break, a backslash or invalid Unicode.
UNWRITABLE_CHARACTER = re.compile(r"[\r\n\\\ud800-\udfff]")


def is_inside_directory(path: Path, root: Path) -> bool:
    """Return whether `path` is below `root` once all symlinks are followed."""
    return path.resolve().is_relative_to(root.resolve())


def find_unusable_images(root: Path, paths: Iterable[str]) -> dict[str, str]:
    """Return the reason for each of `paths`, relative to `root`, that the page must omit."""

    @cache
    def is_internal_directory(directory: str) -> bool:
        return is_inside_directory(root / directory, root)

    reasons = {}
    for path in paths:
        if os.path.islink(f"{root}/{path}"):
            is_internal = is_inside_directory(root / path, root)
        else:
            is_internal = is_internal_directory(path.rpartition("/")[0])
        if not is_internal:
            reasons[path] = "a symlink leads outside the directory"
        elif UNWRITABLE_CHARACTER.search(path):
            reasons[path] = "the name has a line break or a backslash, or is not Unicode"
    return reasons
