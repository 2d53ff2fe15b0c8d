"""The registry of dataset readers, and the checks that apply to every format."""

import re
from collections.abc import Mapping
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from scenelab.datasets.label_sets import MULTICLASS, MULTILABEL, get_strata
from scenelab.datasets.labels import canonicalize_labels, get_class_key
from scenelab.datasets.manifest import Sample
from scenelab.datasets.readers.formats import (
    benchmark_lists,
    cub,
    cvat,
    directories,
    fiftyone,
    partitions,
    sagemaker,
    vertex,
    voc,
)
from scenelab.datasets.readers.formats.table import reader as table
from scenelab.datasets.readers.interface import DatasetFiles, Reader, ReaderResult
from scenelab.datasets.readers.label_set_samples import format_label_sets
from scenelab.datasets.readers.masks import find_masks
from scenelab.datasets.readers.paths import PathResolver
from scenelab.datasets.readers.unread_files import check_unread_files, find_sidecars
from scenelab.datasets.walk import FileTree, is_input_image
from scenelab.errors import (
    ParameterRequiredError,
    ScenelabError,
    escape_control_characters,
    format_list,
)
from scenelab.params import SplitParams

# Each reader that recognises the dataset claims its files and refines the previous result, which
# starts as that of the directory names. The generic table reader takes the remaining tables.
READERS: tuple[Reader, ...] = (
    benchmark_lists,
    voc,
    cub,
    cvat,
    fiftyone,
    sagemaker,
    vertex,
    partitions,
    table,
)
DOCUMENT_NAME = re.compile(
    r"(?i)(^|/)(readme|licen[cs]e|copying|citation|requirements|credits|changelog)[^/]*$"
)
LAYOUT_REQUIREMENTS = {
    "table": "a label table",
    "lists": "the training and test lists",
    "splits": "the train and test directories",
}


class DatasetLayout(NamedTuple):
    """A dataset's samples, and a description of how they were read."""

    name: str  # A value of `split.layout`.
    source: str  # Where the labels come from.
    samples: list[Sample]  # An unlabelled image has the label "".
    split_source: str
    group_source: str
    notes: list[str]
    skip_reasons: Mapping[str, str]  # For the unlabelled images that have a specific reason.
    predicted_paths: set[str]  # The images whose row is a model's prediction.


def read_layout(
    root: Path,
    tree: FileTree,
    settings: SplitParams,
    task: str = MULTICLASS,
    *,
    is_for_training: bool = True,
) -> DatasetLayout:
    """Recognise a dataset's format and read each image's label, split and group.

    Args:
        root: The dataset's directory.
        tree: Its files.
        settings: The `split` parameters.
        task: The `task` parameter.
        is_for_training: If false, one class is enough, and no training image is needed.

    Raises:
        ParameterRequiredError: The dataset is ambiguous, and a parameter resolves that; or it
            gives an image two labels in a multiclass task.
        ScenelabError: It is malformed, or has too few classes.
    """
    image_paths: list[str] = []
    other_paths: list[str] = []
    for path in tree.files:
        (image_paths if is_input_image(path) else other_paths).append(path)
    masks = PathResolver(find_masks(root, image_paths))
    images = PathResolver(filterfalse(masks.image_paths.__contains__, image_paths))
    sidecars = find_sidecars(other_paths, image_paths)
    unclaimed_paths = [p for p in other_paths if p not in sidecars and not DOCUMENT_NAME.search(p)]
    dataset = DatasetFiles(
        root, settings, images, masks, sorted(unclaimed_paths), task == MULTILABEL
    )

    results = [directories.read_dataset(dataset)]
    for reader in READERS:
        if settings.layout in ("auto", reader.LAYOUT) and (paths := reader.find_files(dataset)):
            results.append(reader.read_dataset(dataset, paths, results[-1]))
            dataset = dataset._replace(other_paths=sorted(set(dataset.other_paths) - set(paths)))
    result = results.pop()

    if result.uses_directory_names and settings.layout == "auto":
        check_unread_files(dataset, result, sidecars, tree.files)
    if not image_paths:
        raise ScenelabError(f"the dataset {root} holds no images")
    if result.error:
        raise result.error
    _check_settings_apply(dataset, result)
    samples, merge_notes = _build_samples(result, task)
    if settings.layout == "auto":
        for earlier_result in results:
            _check_no_conflict(root, result, earlier_result, task)
    if is_for_training:
        _check_trainable(root, result, samples, task)
    elif not any(sample.label for sample in samples):
        raise ScenelabError(
            f"no image in {root} has a label{_format_unused_tables(result)}. Put each class in its "
            f"own directory, or write {root / table.MAIN_TABLE} with the columns path and label"
        )

    notes = [*result.notes, *merge_notes]
    if result.layout in ("classes", "splits"):
        directories.check_no_linked_classes(samples, tree)
        notes += directories.describe_empty_directories(other_paths, image_paths)
    if result.unused_tables:
        notes.append(_format_unused_tables(result).removeprefix(". "))
    skip_reasons = {item.path: item.skip_reason for item in result.annotations if item.skip_reason}
    for path in sorted(masks.image_paths):
        samples.append(Sample(path, ""))
        skip_reasons[path] = "a segmentation mask"
    return DatasetLayout(
        result.layout,
        result.source,
        samples,
        result.split_source,
        result.group_source,
        notes,
        skip_reasons,
        {item.path for item in result.annotations if item.is_predicted},
    )


def _build_samples(result: ReaderResult, task: str) -> tuple[list[Sample], list[str]]:
    """Return the samples, and a note on any spellings that were merged."""
    if task == MULTILABEL:
        labels, notes = format_label_sets(result)
    else:
        _check_single_labels(result)
        labels, notes = [item.label for item in result.annotations], []
    has_splits = result.layout != "classes"  # Otherwise `train` and `test` are class names.
    samples = [
        Sample(item.path, label, item.split if has_splits else "", "", item.group)
        for item, label in zip(result.annotations, labels, strict=True)
    ]
    if task == MULTILABEL:
        return samples, notes
    return canonicalize_labels(samples, clear_missing_values=False)


def _check_single_labels(result: ReaderResult) -> None:
    for item in result.annotations:
        if len(item.labels) > 1:
            message = (
                f"{item.origin}: {item.path} has the labels {format_list(item.labels)}, and with "
                "task=multiclass an image can have only one label. If several labels apply, set "
                "`task: multilabel`"
            )
            raise ParameterRequiredError(escape_control_characters(message), {"task": MULTILABEL})


def _format_unused_tables(result: ReaderResult) -> str:
    entries = [f"{name} ({reason})" for name, reason in result.unused_tables.items()]
    return f". Tables not used: {format_list(entries)}" if entries else ""


def _check_settings_apply(dataset: DatasetFiles, result: ReaderResult) -> None:
    layout, group_column = dataset.settings.layout, dataset.settings.group_column
    if layout not in ("auto", result.layout):
        problem = (
            f"split.layout is {layout}, but {dataset.root} lacks {LAYOUT_REQUIREMENTS[layout]}"
        )
    elif group_column not in (None, "none") and not result.group_source:
        problem = (
            f"split.group_column is {group_column!r}, but no table that is read with "
            f"split.layout={layout} has values in such a column"
        )
    else:
        return
    raise ScenelabError(problem + _format_unused_tables(result))


def _check_no_conflict(root: Path, result: ReaderResult, earlier: ReaderResult, task: str) -> None:
    """Refuse a result that contradicts a plausible earlier one."""
    if earlier.annotations is result.annotations:
        return
    labelled = {item.path: item for item in result.annotations if item.labels}
    labels = {item.label for item in (*labelled.values(), *earlier.annotations)}
    keys = {label: get_class_key(label) for label in labels}
    class_keys = set(map(get_class_key, set().union(*(item.labels for item in labelled.values()))))
    for old in earlier.annotations:
        new = labelled.get(old.path)
        if not new or not old.labels:
            continue
        # A directory that isn't named after a class, such as day1, is not a competing label.
        is_competing = not earlier.uses_directory_names or keys[old.label] in class_keys
        is_same_or_subclass = f"{keys[new.label]}/".startswith(f"{keys[old.label]}/")
        if task == MULTILABEL and earlier.uses_directory_names:  # It gives only one of the labels.
            is_same_or_subclass |= keys[old.label] in map(
                get_class_key, new.labels + new.unlabelled
            )
        has_split = earlier.layout != "classes" and old.split
        if has_split and (old.split == "test") != (new.split == "test"):
            conflict = f"{old.path} is a test image in only one"
        elif is_competing and not is_same_or_subclass:
            conflict = f"{old.path} is {new.label} in one and {old.label} in the other"
        else:
            continue
        message = (
            f"{root} can be read in two ways, by {result.source} or by {earlier.source}: "
            f"{escape_control_characters(conflict)}. Remove one"
        )
        if result.layout == earlier.layout:
            raise ScenelabError(message)
        raise ParameterRequiredError(
            f"{message}, or set split.layout to {result.layout} or {earlier.layout}.",
            {"split.layout": result.layout},
        )


def _check_trainable(root: Path, result: ReaderResult, samples: list[Sample], task: str) -> None:
    labels = {sample.label for sample in samples} - {""}
    classes = {";".join(get_strata(label, task)) for label in labels}
    unused_tables = _format_unused_tables(result)
    if task == MULTILABEL and len(classes) == 1:
        raise ScenelabError(
            f"every labelled image in {root} has the labels {format_list(classes)}; add images "
            "with other labels, or with `none` where no label applies"
        )
    if len(classes) < 2:
        found = f"only one class, {format_list(classes)}" if classes else "no class"
        if not result.uses_directory_names:
            raise ScenelabError(f"{root} has {found} in {result.source}; it needs two or more")
        if unused_tables:
            unused_tables += ". To name their columns, set split.path_column and split.label_column"
        raise ScenelabError(
            f"{root} has {found}; it needs two or more{unused_tables}. To classify images without "
            "labels, name the classes: `scenelab zero-shot MODEL garden kitchen`. To train, put "
            f"each class in its own directory, or write {root / table.MAIN_TABLE} with a row for "
            f"each image, like this:\n{_format_example_table([sample.path for sample in samples])}"
        )
    labelled_splits = {sample.split for sample in samples if sample.label}
    if labelled_splits <= {"val", "test"} and any(sample.split == "train" for sample in samples):
        raise ScenelabError(
            f"no training image in {root} has a label in {result.source}{unused_tables}"
        )


def _format_example_table(paths: list[str]) -> str:
    """Suggest labels from the file names if their words repeat, as in cat.1.jpg and cat.2.jpg."""
    words = {path: re.sub(r"[\W\d_]+", " ", Path(path).stem).strip() for path in paths}
    examples = {word: path for path, word in reversed(words.items()) if word}
    if not 1 < len(examples) <= sum(map(bool, words.values())) / 2:
        examples = dict(zip(("garden", "kitchen"), paths, strict=False))
    rows = [f"{path},{label}" for label, path in sorted(examples.items())[:4]]
    return "\n".join(["path,label", *map(escape_control_characters, rows)])
