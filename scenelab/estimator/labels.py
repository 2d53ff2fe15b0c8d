"""Convert the labels and groups of the Python API to the text that a `Sample` holds."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from scenelab.datasets.label_sets import (
    MULTICLASS,
    MULTILABEL,
    SEPARATOR,
    format_label_set,
    is_valid_label_name,
    parse_label_set,
)
from scenelab.errors import ScenelabError, format_list


class EncodedLabels(NamedTuple):
    """The labels of N samples."""

    task: str
    texts: list[str]  # Each sample's `Sample.label`.
    classes: np.ndarray  # [C], in the caller's type. A model names each by `format_class_name`.


def encode_labels(
    labels: Any, task: str | None, column_names: Sequence[str] | None = None
) -> EncodedLabels:
    """Read labels in any form that `Classifier.fit` documents.

    Args:
        labels: One entry for each sample.
        task: The task, or None to choose it from the form of `labels`.
        column_names: The labels of an indicator matrix that has no column names of its own. The
            default is the columns' indices.

    Raises:
        ScenelabError: If a label is missing or invalid, or `labels` doesn't suit `task`.
    """
    rows = list_rows(labels, "labels")
    is_nested = any(map(_is_collection, rows))
    if is_nested and getattr(labels, "ndim", None) == 2 and labels.shape[1] == 1:
        is_indicator = task == MULTILABEL and not isinstance(rows[0][0], str)
        if not is_indicator:  # A column vector.
            rows, is_nested = [row[0] for row in rows], False
    if task is None:
        has_lists = is_nested or any(isinstance(row, str) and SEPARATOR in row for row in rows)
        task = MULTILABEL if has_lists else MULTICLASS

    if task == MULTICLASS:
        if is_nested:
            raise ScenelabError(
                "task=multiclass needs one label for each image, but the labels are lists or a "
                "matrix; use task=multilabel"
            )
        _check_none_missing(rows)
        texts = list(map(format_class_name, rows))
        is_text = any(isinstance(row, str) for row in rows)
        return EncodedLabels(task, texts, np.unique(texts if is_text else rows))
    if _is_indicator_matrix(labels, rows):
        return _encode_indicators(rows, getattr(labels, "columns", column_names))
    return _encode_label_lists(rows)


def encode_groups(groups: Any, sample_count: int) -> list[str]:
    """Return each sample's `Sample.group`, which is empty for a missing value or no `groups`."""
    if groups is None:
        return [""] * sample_count
    return ["" if _is_missing(group) else str(group) for group in list_rows(groups, "groups")]


def format_class_name(label: Any) -> str:
    """Return the name that a model stores for `label`. The labels 3, 3.0 and "3" are one class."""
    if isinstance(label, float | np.floating) and label.is_integer():
        return str(int(label))
    return str(label)


def list_rows(values: Any, name: str) -> list[Any]:
    """Return the entries of a sequence, an array or a pandas object by position, not by index.

    Raises:
        ScenelabError: If `values` is a single value. The message calls it `name`.
    """
    if hasattr(values, "toarray"):  # A sparse matrix.
        values = values.toarray()
    elif hasattr(values, "to_numpy"):
        values = values.to_numpy()
    if isinstance(values, str | bytes | dict | set) or not hasattr(values, "__iter__"):
        raise ScenelabError(
            f"{name} must be a sequence with one entry for each image, "
            f"not a {type(values).__name__}"
        )
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _is_collection(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Collection) and not is_scalar


def _is_missing(value: Any) -> bool:
    """Recognise None, NaN, a blank string, and pandas' NA and NaT without importing pandas."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, int | float | np.number):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _check_none_missing(rows: Sequence[Any]) -> None:
    if indices := [index for index, row in enumerate(rows) if _is_missing(row)]:
        raise ScenelabError(
            f"the label at index {format_list(indices)} is missing; leave those images out"
        )


def _is_indicator_matrix(labels: Any, rows: Sequence[Any]) -> bool:
    """A list of equally long lists of 0 and 1 is a matrix too."""
    if getattr(labels, "ndim", None) == 2:
        return not any(isinstance(value, str) for row in rows for value in row)
    if not all(_is_collection(row) and not isinstance(row, set | frozenset) for row in rows):
        return False
    is_rectangular = len({len(row) for row in rows}) == 1 and len(rows[0]) > 0
    return is_rectangular and all(_is_missing(v) or v in (0, 1) for row in rows for v in row)


def _encode_indicators(rows: Sequence[Sequence[Any]], columns: Any) -> EncodedLabels:
    classes = np.arange(len(rows[0])) if columns is None else np.array(list(columns))
    names = list(map(format_class_name, classes))
    if len(set(names)) != len(rows[0]):
        raise ScenelabError(
            f"the label matrix has {len(rows[0])} columns; expected one for each of the labels "
            f"{format_list(dict.fromkeys(names))}"
        )
    _check_label_names(names)
    texts = []
    for index, row in enumerate(rows):
        present, unlabelled = [], []
        for name, value in zip(names, row, strict=True):
            if _is_missing(value):
                unlabelled.append(name)
            elif value == 1:
                present.append(name)
            elif value != 0:
                raise ScenelabError(
                    f"the label matrix has {value!r} in row {index}, column {name}; "
                    "use 1, 0, or NaN for not labelled"
                )
        texts.append(format_label_set(present, unlabelled))
    return EncodedLabels(MULTILABEL, texts, classes)


def _encode_label_lists(rows: Sequence[Any]) -> EncodedLabels:
    _check_none_missing(rows)
    texts = []
    all_names: set[str] = set()
    for index, row in enumerate(rows):
        if isinstance(row, str):
            present, unlabelled = parse_label_set(
                SEPARATOR.join(name.strip() for name in row.split(SEPARATOR))
            )
        elif _is_collection(row):
            present, unlabelled = tuple(map(format_class_name, row)), ()
        else:
            raise ScenelabError(
                f"task=multilabel needs a list of labels for each image, but index {index} has "
                f"{row!r}; pass lists, or a 0/1 matrix with a column for each label"
            )
        all_names.update(present)
        texts.append(format_label_set(present, unlabelled))
    _check_label_names(all_names)
    return EncodedLabels(MULTILABEL, texts, np.array(sorted(all_names)))


def _check_label_names(names: Collection[str]) -> None:
    if invalid_names := sorted(name for name in names if not is_valid_label_name(name)):
        raise ScenelabError(
            f"{format_list(map(repr, invalid_names))} can't name a label, since it is `none`, is "
            "empty, contains `;` or starts with `?`; rename it, or pass [] for no label"
        )
