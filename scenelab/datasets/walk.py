"""List the files below a directory, following symlinks."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from scenelab.images import is_image_name

# Lower-case prefixes of dotfiles, Office lock files, and the recycle bins, snapshots and
# thumbnail stores of macOS, Windows, Linux, Synology and QNAP.
HIDDEN_PREFIXES = (
    *(".", "~$", "__macosx", "network trash folder", "lost+found"),
    *("$recycle", "system volume information", "#recycle", "#snapshot", "@eadir", "@sharebin"),
    *("@recycle", "@recently-snapshot", "@__thumb"),
)
HIDDEN_NAMES = ("recycler",)  # The recycle bin of Windows XP.
EVIDENCE_SUFFIX = ".evidence.png"  # The suffix of the images that `predict --explain` writes.
UNLABELLED_MARKER = ".scenelab-unsorted"  # `predict --sort` writes it in its `unknown` directory.


class FileTree(NamedTuple):
    """The contents of a directory. Paths are relative to it, with forward slashes."""

    files: list[str]  # Sorted.
    links: list[str]  # The directory symlinks that were followed.
    repeats: dict[str, str]  # Maps each further path to a directory to the path that was listed.
    broken: list[str]  # The symlinks whose targets don't exist.


def is_hidden_name(name: str) -> bool:
    """Return whether `read_tree` omits a file or directory with this name."""
    name = name.lower()
    return name.startswith(HIDDEN_PREFIXES) or name in HIDDEN_NAMES


def is_input_image(name: str) -> bool:
    """Return whether `name` has an image extension and isn't an output of `predict --explain`."""
    return is_image_name(name) and not name.lower().endswith(EVIDENCE_SUFFIX)


def find_images(directory: Path) -> list[Path]:
    """Return the images below `directory`, followed by the broken symlinks named like images."""
    tree = read_tree(directory)
    return [directory / path for path in (*tree.files, *tree.broken) if is_input_image(path)]


def read_tree(root: Path, is_ignored: Callable[[str], bool] = lambda path: False) -> FileTree:
    """List the files below `root` that aren't hidden, visiting each directory once.

    Args:
        root: The directory to list.
        is_ignored: Tells whether to omit a relative path. A directory's path ends with a slash.
    """
    tree = FileTree([], [], {}, [])
    tree.files.extend(iter_files(root, tree, is_ignored))
    tree.files.sort(key=lambda path: path.split("/"))
    return tree


def iter_files(
    root: Path, tree: FileTree, is_ignored: Callable[[str], bool] = lambda path: False
) -> Iterator[str]:
    """Yield the paths that `read_tree` lists, unsorted and without holding them in memory.

    The symlinks are recorded in `tree`, whose `files` are left unchanged.
    """
    real_root = root.resolve()
    listed_prefixes: dict[Path, str] = {}
    queue = deque([("", real_root)])
    while queue:
        prefix, directory = queue.popleft()
        listed_prefix = listed_prefixes.setdefault(directory, prefix)
        if listed_prefix != prefix:
            if not prefix.startswith(listed_prefix):  # A cycle isn't reported.
                tree.repeats[prefix] = listed_prefix
            continue
        other_entries = []
        with os.scandir(directory) as entries:
            for entry in entries:
                if not (os.path.isfile(entry) if entry.is_symlink() else entry.is_file()):
                    other_entries.append(entry)
                elif not is_hidden_name(entry.name) and not is_ignored(prefix + entry.name):
                    yield prefix + entry.name
        for entry in sorted(other_entries, key=lambda entry: entry.name):
            is_link = entry.is_symlink()
            is_directory = os.path.isdir(entry) if is_link else entry.is_dir()
            path = f"{prefix}{entry.name}/" if is_directory else prefix + entry.name
            if is_hidden_name(entry.name) or is_ignored(path):
                continue
            if is_link and not os.path.exists(entry):
                tree.broken.append(path)
            elif is_directory and not is_link:
                queue.appendleft((path, Path(entry)))
            elif is_directory:
                target = Path(entry).resolve()
                is_ancestor = real_root.is_relative_to(target) or directory.is_relative_to(target)
                if not is_ancestor:
                    # Symlinks are visited last, so a directory is listed under its real name.
                    tree.links.append(path)
                    queue.append((path, target))
