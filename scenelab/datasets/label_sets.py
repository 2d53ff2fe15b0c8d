"""The text that stands for a sample's labels in a multi-label dataset.

It has the labels that apply, sorted and joined by `;`, or `none`. Each label that was not labelled
for the sample follows as `?name`: `sea;sunset`, `sea;?sunset`, `none;?sea`. Any other is absent.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

MULTICLASS = "multiclass"
MULTILABEL = "multilabel"
SEPARATOR = ";"
NO_LABELS = "none"
UNLABELLED_PREFIX = "?"


class LabelSet(NamedTuple):
    """A sample's labels."""

    present: tuple[str, ...] = ()
    unlabelled: tuple[str, ...] = ()  # Neither known to apply nor known to be absent.


def parse_label_set(text: str) -> LabelSet:
    """Reverse `format_label_set`. The names keep their order, and "" gives an empty set."""
    present, unlabelled = [], []
    for name in text.split(SEPARATOR):
        if name.startswith(UNLABELLED_PREFIX):
            unlabelled.append(name.removeprefix(UNLABELLED_PREFIX))
        elif name and name != NO_LABELS:
            present.append(name)
    return LabelSet(tuple(present), tuple(unlabelled))


def format_label_set(present: Iterable[str], unlabelled: Iterable[str] = ()) -> str:
    """Return the text for a set of labels. A name in both arguments counts as present."""
    present_names = set(present)
    names = sorted(present_names) or [NO_LABELS]
    names += [UNLABELLED_PREFIX + name for name in sorted(set(unlabelled) - present_names)]
    return SEPARATOR.join(names)


def are_labels_contradictory(first: str, second: str) -> bool:
    """Return whether two values of `Sample.label` differ in a label that both have labelled."""
    if not any(SEPARATOR + UNLABELLED_PREFIX in text for text in (first, second)):
        return first != second
    first_set, second_set = parse_label_set(first), parse_label_set(second)
    differences = set(first_set.present) ^ set(second_set.present)
    return bool(differences.difference(first_set.unlabelled, second_set.unlabelled))


def is_valid_label_name(name: str) -> bool:
    """Return whether `name` survives `format_label_set` and `parse_label_set`."""
    is_reserved = name.casefold() in ("", NO_LABELS)
    return not (is_reserved or SEPARATOR in name or name.startswith(UNLABELLED_PREFIX))


def get_strata(label: str, task: str) -> tuple[str, ...]:
    """Return the classes that a sample counts towards, given its `Sample.label` and the task.

    In a multi-label task these are the labels that apply, or `none` alone.
    """
    if task != MULTILABEL:
        return (label,)
    return tuple(label.partition(SEPARATOR + UNLABELLED_PREFIX)[0].split(SEPARATOR))


def list_label_names(labels: Iterable[str], task: str) -> list[str]:
    """Return the sorted names that apply in any of `labels`, which are values of `Sample.label`."""
    names = {name for label in set(labels) - {""} for name in get_strata(label, task)}
    return sorted(names - {NO_LABELS} if task == MULTILABEL else names)


def list_mentioned_names(labels: Iterable[str], task: str) -> list[str]:
    """Like `list_label_names`, and include the names that occur only as not labelled."""
    if task != MULTILABEL:
        return list_label_names(labels, task)
    return sorted({name for text in set(labels) for part in parse_label_set(text) for name in part})


def rename_labels(label: str, names: Mapping[str, str], task: str) -> str:
    """Replace each name in a `Sample.label` that `names` has. An empty replacement removes it."""
    if task != MULTILABEL:
        return names.get(label, label)
    present, unlabelled = (
        filter(None, (names.get(name, name) for name in part)) for part in parse_label_set(label)
    )
    return format_label_set(present, unlabelled)
