"""Detect changes to a dataset, which is not a DVC dependency of `prepare`."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from scenelab.datasets.manifest import (
    write_folds,
    write_groups,
    write_manifest,
    write_unchecked_paths,
)
from scenelab.datasets.prepare import prepare_dataset
from scenelab.files import expand_user
from scenelab.gate.stage_definitions import compute_md5
from scenelab.params import Params, parse_yaml


def is_dataset_unchanged(params: Params, output_hashes: Mapping[str, str]) -> bool:
    """Return whether `prepare` would write the same samples, folds and groups again.

    Args:
        params: The project's parameters. If their dataset directory is absent, the result is True.
        output_hashes: The MD5 of each output of `prepare` in dvc.lock, by path.
    """
    if not params.root.is_dir():
        return True
    dataset = prepare_dataset(
        params.root, params.split, params.seed, params.classes, task=params.task
    )
    with TemporaryDirectory() as directory:
        write_manifest(Path(directory, "manifest.csv"), dataset.samples)
        write_folds(Path(directory, "folds.csv"), dataset.folds, dataset.audit_folds)
        if "data/groups.csv" in output_hashes:  # Earlier releases did not write it.
            write_groups(Path(directory, "groups.csv"), dataset.groups)
        if "data/unchecked.csv" in output_hashes:
            write_unchecked_paths(Path(directory, "unchecked.csv"), dataset.unchecked_paths)
        return all(
            compute_md5(path.read_bytes()) == output_hashes.get(f"data/{path.name}")
            for path in Path(directory).iterdir()
        )


def get_dvc_file_name(dataset: str) -> str | None:
    """Return the path of the file that `dvc add` writes for `dataset`, if it is in the project."""
    path = Path(os.path.normpath(expand_user(dataset)))
    if path.is_absolute() or ".." in path.parts:
        return None
    return f"{path.as_posix()}.dvc"


def hash_dataset_sources(dvc_file_content: bytes | None, corrections: bytes | None) -> str:
    """Return the text of data/sources.txt: hashes of the dataset's .dvc file and corrections.csv.

    Both files are optional (None), so they can't be DVC dependencies. This output of `prepare`
    brings their hashes into dvc.lock instead. Its format is fixed, since the gate recomputes it
    for earlier commits.
    """
    dataset_hash, corrections_hash = "untracked", "none"
    if dvc_file_content:
        dataset_hash = parse_yaml(dvc_file_content, "the dataset's .dvc file")["outs"][0]["md5"]
    if corrections:
        # git may convert line endings.
        corrections_hash = compute_md5(corrections.replace(b"\r", b""))
    return f"photos: {dataset_hash}\ncorrections: {corrections_hash}\n"
