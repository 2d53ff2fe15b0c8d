"""Record which labels a model gave through `predict --sort`, and that nobody has checked since.

A record is a hidden JSON Lines file. Each entry is written to two of them: the class directory's,
which follows that directory when it is renamed or copied to another dataset, and the root's, which
still applies after the images are rearranged into splits. A record's name has a random part, so
merging two sorted directories overwrites neither.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from scenelab.datasets.label_sets import SEPARATOR
from scenelab.datasets.labels import get_class_key
from scenelab.datasets.manifest import Sample
from scenelab.files import write_file

RECORD_NAME = ".scenelab-unchecked-{}.jsonl"


class ModelLabel(NamedTuple):
    """An entry of a record: the label that a model gave to one copied image."""

    sha256: str
    label: str  # As the dataset reader spells it. Several labels are joined by `;`.
    name: str = ""  # The copy's file name. It is empty in the root's record.


class UncheckedLabelWriter:
    """Appends entries to the records of the sorted directory `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._record_paths: dict[Path, Path] = {}

    def record_label(self, copy_path: Path, sha256: str, label: str) -> None:
        """Record that a model gave `label` to the image at `copy_path`, which need not exist."""
        self._append_entry(self.root, ModelLabel(sha256, label))
        self._append_entry(copy_path.parent, ModelLabel(sha256, label, copy_path.name))

    def _append_entry(self, directory: Path, entry: ModelLabel) -> None:
        if directory not in self._record_paths:
            directory.mkdir(parents=True, exist_ok=True)
            new_path = directory / RECORD_NAME.format(os.urandom(4).hex())
            self._record_paths[directory] = min(_find_records(directory), default=new_path)
        with self._record_paths[directory].open("a", encoding="ascii", newline="\n") as file:
            file.write(_format_entry(entry))


def find_unchecked_paths(root: Path, samples: Iterable[Sample]) -> set[str]:
    """Return the paths of the samples whose label is a model's own, neither moved nor confirmed.

    An image is recognised by its content. If that has changed, as after resizing, it is recognised
    by its file name in the directory that it was sorted into.

    Args:
        root: The dataset directory.
        samples: Samples with `sha256` set, and with the dataset's own labels.
    """
    read_index = cache(lambda directory: _index_entries(root / directory))
    unchecked_paths = set()
    for sample in samples:
        *directory_names, name = sample.path.split("/")
        indices = [
            read_index("/".join(directory_names[:depth]))
            for depth in range(len(directory_names) + 1)
        ]
        entries = [entry for index in indices for entry in index.get(sample.sha256, ())]
        own_entries = indices[-1].get(sample.sha256 if entries else name, [])
        if any(_is_same_label(entry.label, sample.label) for entry in entries + own_entries) or any(
            _is_renamed_class(entry, sample) for entry in own_entries
        ):
            unchecked_paths.add(sample.path)
    return unchecked_paths


def confirm_labels(sha256_by_path: Mapping[Path, str]) -> int:
    """Remove images from the records of their directories and of those directories' ancestors.

    Args:
        sha256_by_path: The SHA-256 of each image file whose label a person has checked.

    Returns:
        The number of those files that a record listed.

    Raises:
        ScenelabError: A record can't be written.
    """
    # Maps a directory to the images below it, by each digest or file name that may identify them.
    images_by_directory: defaultdict[Path, defaultdict[str, list[Path]]]
    images_by_directory = defaultdict(lambda: defaultdict(list))
    for path, sha256 in sha256_by_path.items():
        directories = Path(os.path.abspath(path)).parents
        images_by_directory[directories[0]][path.name].append(path)
        for directory in directories:
            images_by_directory[directory][sha256].append(path)

    confirmed_paths: set[Path] = set()
    for directory, images in images_by_directory.items():
        for record_path in _find_records(directory):
            entries = list(_read_entries(record_path))
            remaining_entries = []
            for entry in entries:
                if paths := images.get(entry.sha256) or images.get(entry.name):
                    confirmed_paths.update(paths)
                else:
                    remaining_entries.append(entry)
            if not remaining_entries:
                record_path.unlink()
            elif len(remaining_entries) < len(entries):
                write_file(record_path, "".join(map(_format_entry, remaining_entries)))
    return len(confirmed_paths)


def _is_same_label(first: str, second: str) -> bool:
    first_keys, second_keys = (
        set(map(get_class_key, text.split(SEPARATOR))) for text in (first, second)
    )
    return first_keys == second_keys


def _is_renamed_class(entry: ModelLabel, sample: Sample) -> bool:
    """Return whether `sample`, which is still in the directory of `entry`, is labelled by it."""
    directory_keys = set(map(get_class_key, sample.path.split("/")[:-1]))
    label_keys = set(map(get_class_key, sample.label.split("/")))
    return SEPARATOR not in entry.label and label_keys <= directory_keys


def _index_entries(directory: Path) -> dict[str, list[ModelLabel]]:
    """Return the entries of the records in `directory`, by both SHA-256 and file name."""
    index = defaultdict(list)
    for record_path in _find_records(directory):
        for entry in _read_entries(record_path):
            for key in filter(None, (entry.sha256, entry.name)):
                index[key].append(entry)
    return index


def _find_records(directory: Path) -> list[Path]:
    return sorted(directory.glob(RECORD_NAME.format("*")))


def _format_entry(entry: ModelLabel) -> str:
    return json.dumps(entry) + "\n"


def _read_entries(record_path: Path) -> Iterator[ModelLabel]:
    for line in record_path.read_bytes().splitlines():
        with suppress(ValueError, TypeError):  # A killed writer may leave an incomplete line.
            yield ModelLabel(*map(str, json.loads(line)))
