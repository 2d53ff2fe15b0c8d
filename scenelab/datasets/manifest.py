"""The files under `data/` that `prepare` writes and later stages read."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenelab.datasets.label_sets import MULTICLASS, get_strata
from scenelab.errors import ScenelabError
from scenelab.files import parse_csv, write_csv, write_file
from scenelab.storage.file_digests import FileDigest, read_with_digest

NEVER_HELD_OUT = -1  # The fold index of a training sample that is in no validation fold.
MANIFEST_COLUMNS = ("path", "label", "split", "sha256")


class Sample(NamedTuple):
    """One image file and its annotation."""

    path: str  # Relative to the dataset directory, with forward slashes.
    label: str  # In a multi-label task, the result of `label_sets.format_label_set`.
    split: str = ""  # "train" or "test" in a manifest. A reader may also give "val" or "".
    sha256: str = ""
    group: str = ""  # From the label table. It is stored in groups.csv, not in the manifest.


class SkippedFile(NamedTuple):
    """A row of skipped.csv."""

    path: str
    reason: str


class DuplicatePair(NamedTuple):
    """A row of copies.csv: two identical files or near-duplicates."""

    path: str
    other: str
    finding: str  # "copy", or "conflict" if the two labels differ.
    score: float  # Similarity, which is 1 for identical files.


class Correction(NamedTuple):
    """A row of corrected.csv: a label that corrections.csv changed."""

    path: str
    split: str
    was: str  # The dataset's label.
    label: str  # The corrected label, or "" if the sample is excluded.


class GroupMembership(NamedTuple):
    """A row of groups.csv, without its path: the sets of correlated samples that one belongs to."""

    group: str = ""  # The label table's group, or "".
    cluster: str = ""  # The ID of its cluster of identical files and near-duplicates, or "".


class TrainingSet(NamedTuple):
    """The training samples of a manifest. Each array has the shape (sample_count,)."""

    rows: np.ndarray  # Row indices in the manifest, and therefore in a feature file.
    labels: np.ndarray  # Indices into `classes`.
    folds: np.ndarray  # Validation fold indices, or NEVER_HELD_OUT.
    classes: list[str]
    target_validation_count: int = 3000  # More validation samples than this only cost time.

    def select_validation_folds(self) -> list[int]:
        """Return the first folds that total `target_validation_count` samples, or else all folds.

        The result is empty if the folds hold fewer than two classes, since always predicting that
        class would then score 100%.
        """
        is_held_out = self.folds != NEVER_HELD_OUT
        if len(set(self.labels[is_held_out])) < 2:
            return []
        folds, sizes = np.unique(self.folds[is_held_out], return_counts=True)
        preceding_counts = sizes.cumsum() - sizes
        return folds[preceding_counts < self.target_validation_count].tolist()


def read_sample_bytes(root: Path, sample: Sample, known: FileDigest | None = None) -> bytes:
    """Return the content of the file of `sample` in the dataset directory `root`.

    The content is hashed unless `known` is a digest that is still current.

    Raises:
        ScenelabError: If the file is unreadable, or its SHA-256 is not `sample.sha256`.
    """
    path = root / sample.path
    try:
        data, digest = read_with_digest(path, known)
    except OSError as error:
        raise ScenelabError(f"can't read {path}: {error.strerror}") from None
    if digest.sha256 != sample.sha256:
        raise ScenelabError(f"{path} has changed since `prepare`; run `dvc repro`")
    return data


def write_manifest(path: Path, samples: Iterable[Sample]) -> None:
    """Write manifest.csv, with one row for each sample."""
    write_csv(path, MANIFEST_COLUMNS, (sample[: len(MANIFEST_COLUMNS)] for sample in samples))


def read_manifest(path: Path) -> list[Sample]:
    """Read manifest.csv. `Sample.group` is empty; `read_groups` returns the groups."""
    return [Sample(**row) for row in parse_csv(path.read_bytes())]


def write_folds(path: Path, folds: Mapping[str, int], audit_folds: Mapping[str, int]) -> None:
    """Write folds.csv from two mappings of each training sample's path to a fold index."""
    rows = ((name, fold, audit_folds[name]) for name, fold in sorted(folds.items()))
    write_csv(path, ("path", "fold", "audit_fold"), rows)


def read_training_set(
    samples: Sequence[Sample], folds_path: Path, column: str = "fold"
) -> TrainingSet:
    """Combine a manifest with folds.csv.

    Args:
        samples: Every row of the manifest.
        folds_path: The path of folds.csv.
        column: "fold", or "audit_fold" for folds that cover every training sample.

    Raises:
        ScenelabError: If folds.csv doesn't list exactly the training samples.
    """
    folds = {row["path"]: int(row[column]) for row in parse_csv(folds_path.read_bytes())}
    if {sample.path for sample in samples if sample.split == "train"} != folds.keys():
        raise ScenelabError(f"{folds_path} doesn't match the manifest; run `dvc repro`")
    return build_training_set(samples, folds)


def build_training_set(samples: Sequence[Sample], folds: Mapping[str, int]) -> TrainingSet:
    """Index the training samples among `samples`. `folds` maps their paths to fold indices."""
    rows = [row for row, sample in enumerate(samples) if sample.split == "train"]
    classes = sorted({samples[row].label for row in rows})
    class_indices = {name: index for index, name in enumerate(classes)}
    labels = np.array([class_indices[samples[row].label] for row in rows], np.intp)
    fold_indices = np.array([folds[samples[row].path] for row in rows])
    return TrainingSet(np.array(rows), labels, fold_indices, classes)


def write_groups(path: Path, groups: Mapping[str, GroupMembership]) -> None:
    """Write groups.csv from a mapping of each sample's path to its membership."""
    rows = ((name, *membership) for name, membership in sorted(groups.items()))
    write_csv(path, ("path", *GroupMembership._fields), rows)


def read_groups(path: Path) -> dict[str, GroupMembership]:
    """Read groups.csv as a mapping of each manifest path to its membership."""
    rows = parse_csv(path.read_bytes())
    return {row["path"]: GroupMembership(row["group"], row["cluster"]) for row in rows}


def find_non_independent_classes(
    samples: Sequence[Sample], groups: Mapping[str, GroupMembership], task: str = MULTICLASS
) -> list[str]:
    """Return the sorted classes whose test score is no estimate for new images.

    A class qualifies if any of its test samples shares a near-duplicate cluster with a training
    sample, which `prepare` allows only where one cluster makes up a class. It also qualifies if
    most of its test samples share a group with a training sample, as a predefined split may do.

    Args:
        samples: Every row of the manifest.
        groups: The result of `read_groups`. A missing path has no group and no cluster.
        task: The `task` parameter. In a multi-label task, each label and `none` is a class.
    """
    no_membership = GroupMembership()
    training = [groups.get(s.path, no_membership) for s in samples if s.split == "train"]
    training_groups = {membership.group for membership in training} - {""}
    training_clusters = {membership.cluster for membership in training} - {""}

    classes: set[str] = set()
    test_counts: Counter[str] = Counter()
    shared_group_counts: Counter[str] = Counter()
    for sample in samples:
        if sample.split != "test":
            continue
        group, cluster = groups.get(sample.path, no_membership)
        strata = get_strata(sample.label, task)
        test_counts.update(strata)
        if group in training_groups:
            shared_group_counts.update(strata)
        if cluster in training_clusters:
            classes.update(strata)
    for label, shared_count in shared_group_counts.items():
        if shared_count > test_counts[label] / 2:
            classes.add(label)
    return sorted(classes)


def write_white_level(path: Path, white_level: int | None) -> None:
    """Write decoding.json, which holds the 16-bit value that maps to white, or null."""
    write_file(path, json.dumps({"white_level": white_level}) + "\n")


def read_white_level(path: Path) -> int | None:
    """Read decoding.json. The result is None if no training image needs a white level."""
    return json.loads(path.read_bytes())["white_level"]


def write_skipped(path: Path, skipped: Iterable[SkippedFile]) -> None:
    """Write skipped.csv, sorted by path."""
    write_csv(path, SkippedFile._fields, sorted(skipped))


def read_skipped(path: Path) -> list[SkippedFile]:
    """Read skipped.csv."""
    return [SkippedFile(**row) for row in parse_csv(path.read_bytes())]


def write_duplicate_pairs(path: Path, pairs: Iterable[DuplicatePair]) -> None:
    """Write copies.csv."""
    write_csv(path, DuplicatePair._fields, pairs)


def read_duplicate_pairs(path: Path) -> list[DuplicatePair]:
    """Read copies.csv."""
    return [
        DuplicatePair(row["path"], row["other"], row["finding"], float(row["score"]))
        for row in parse_csv(path.read_bytes())
    ]


def write_applied_corrections(path: Path, corrections: Iterable[Correction]) -> None:
    """Write corrected.csv."""
    write_csv(path, Correction._fields, corrections)


def read_applied_corrections(path: Path) -> list[Correction]:
    """Read corrected.csv."""
    return [Correction(**row) for row in parse_csv(path.read_bytes())]


def write_unchecked_paths(path: Path, sample_paths: Iterable[str]) -> None:
    """Write unchecked.csv: the samples whose label a model gave and no person has checked."""
    write_csv(path, ("path",), ([sample_path] for sample_path in sorted(sample_paths)))


def read_unchecked_paths(path: Path) -> set[str]:
    """Read unchecked.csv."""
    return {row["path"] for row in parse_csv(path.read_bytes())}
