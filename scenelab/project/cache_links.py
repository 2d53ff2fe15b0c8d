"""Hard-link a project's feature files to DVC's cache, so that each is stored once.

DVC's own setting, `cache.type = hardlink`, would also link a dataset that was added with `dvc add`.
Its images and label table would be read-only, and editing one in place would corrupt the cache. So
the stages link only the feature files, which scenelab replaces and never edits. DVC copies an
output when its stage ends, so a later stage makes the link.
"""

import hashlib
import json
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from scenelab.errors import ScenelabError
from scenelab.files import write_atomically, write_file
from scenelab.methods.registry import METHODS

READ_ONLY_MODE = 0o444  # DVC's mode for the objects in its cache.
RECORD_DIRECTORY = ".dvc/tmp"  # Git ignores it.


def link_feature_files(root: Path) -> None:
    """Make each feature file of the project `root` share its storage with its object in the cache.

    A file stays as it is if the user has set `cache.type` or `cache.shared`, or the file system
    can't link the two. No file's inode or modification time changes, so DVC hashes none again.
    """
    if not (root / ".dvc").is_dir():
        return
    for method in METHODS.values():
        record_path = root / RECORD_DIRECTORY / f"scenelab-{method.features}.json"
        with suppress(OSError, ScenelabError):  # A copy works too.
            _update_link(root, root / "features" / method.features, record_path)


def _update_link(root: Path, path: Path, record_path: Path) -> None:
    """The record holds the file's MD5 and state at the last call, so it is read only once."""
    record = {}
    with suppress(FileNotFoundError, ValueError):
        record = json.loads(record_path.read_bytes())
    if record.get("state") == _read_state(path):
        return
    object_directory = _find_object_directory(root)
    if object_directory is None:
        return
    if record:
        _delete_if_edited(_get_object_path(object_directory, record["md5"]), record)
    if _read_state(path) is None:
        record_path.unlink()
        return

    md5 = _compute_md5(path)
    with suppress(OSError, ScenelabError):  # The object is missing, or can't be linked.
        _link_to_object(path, _get_object_path(object_directory, md5))
    write_file(record_path, json.dumps({"md5": md5, "state": _read_state(path)}))


def _find_object_directory(root: Path) -> Path | None:
    """Return the directory of the cache's objects, or None if they must not be linked."""
    from dvc.config import Config, ConfigError  # Slow to import.

    try:
        settings = Config(str(root / ".dvc"))["cache"]
    except ConfigError:  # DVC reports it.
        return None
    if any(settings.get(name) for name in ("type", "shared", "local")):
        return None
    return Path(settings.get("dir") or root / ".dvc/cache", "files/md5")


def _get_object_path(object_directory: Path, md5: str) -> Path:
    return object_directory / md5[:2] / md5[2:]


def _delete_if_edited(object_path: Path, record: dict[str, Any]) -> None:
    """Root can write to a read-only link, and DVC trusts a read-only object without hashing it."""
    is_changed = _read_state(object_path) not in (None, record["state"])
    if is_changed and _compute_md5(object_path) != record["md5"]:
        object_path.unlink()


def _link_to_object(path: Path, object_path: Path) -> None:
    """Replace the object by a link to `path`, whose MD5 is known to be the object's name."""
    if object_path.stat().st_nlink > 1:  # This workspace or another one is linked to it.
        return
    with write_atomically(object_path, shared=True) as temporary:
        os.link(path, temporary)
        path.chmod(READ_ONLY_MODE)
        if os.name == "nt":  # Windows can't replace a read-only file.
            object_path.chmod(stat.S_IWRITE)


def _read_state(path: Path) -> list[int] | None:
    """Return the metadata that a write changes and a new link doesn't, or None for no file."""
    if path.is_symlink() or not path.is_file():
        return None
    status = path.stat()
    return [status.st_ino, status.st_size, status.st_mtime_ns]


def _compute_md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
