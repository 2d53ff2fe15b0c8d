"""Interpret the label cells of corrections.csv."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from scenelab.datasets.label_sets import (
    NO_LABELS,
    SEPARATOR,
    UNLABELLED_PREFIX,
    format_label_set,
    parse_label_set,
)
from scenelab.datasets.labels import (
    canonicalize_labels,
    compute_edit_distance,
    get_class_key,
    get_max_typo_distance,
)
from scenelab.datasets.manifest import Sample
from scenelab.errors import ScenelabError, escape_control_characters

ADD, REMOVE = "+", "-"
SPREADSHEET_ERROR = "#NAME?"  # What Excel saves after evaluating `+sea` as a formula.

type LabelCells = Sequence[tuple[str, str]]
"""The path and the label cell of each row."""


def index_classes(names: Iterable[str]) -> dict[str, str]:
    """Map each class key to the class's name. Later spellings take precedence."""
    return {get_class_key(name): name for name in names if name}


def collect_classes(cells: LabelCells, known_classes: Mapping[str, str]) -> dict[str, str]:
    """Map each row's path to its class, in the spelling of the known class if there is one.

    Raises:
        ScenelabError: Two rows of one path disagree.
    """
    canonical_rows, _ = canonicalize_labels([Sample(path, cell) for path, cell in cells])
    labels: dict[str, str] = {}
    for (path, cell), canonical_row in zip(cells, canonical_rows, strict=True):
        # A known class may have a name such as NA, which otherwise marks a missing value.
        _set_label(labels, path, known_classes.get(get_class_key(cell), canonical_row.label))
    return labels


def collect_label_sets(
    cells: LabelCells, known_classes: Mapping[str, str], original_labels: Mapping[str, str]
) -> dict[str, str]:
    """Map each row's path to its corrected labels in a multi-label task, or to "" to exclude it.

    A cell has either the whole set, such as `sea;sunset` or `none`, or edits: `+sea` adds a label,
    `-sea` removes one, and `?sea` marks one as not labelled. A path may have several rows of edits.

    Args:
        cells: The rows.
        known_classes: The result of `index_classes`.
        original_labels: The dataset's `Sample.label` for each path.

    Raises:
        ScenelabError: A label is unknown, or a path's rows contradict each other.
    """
    whole_sets: dict[str, str] = {}
    edits: dict[str, dict[str, str]] = defaultdict(dict)  # The operator of each path's labels.
    for path, cell in cells:
        items = _parse_items(path, cell, known_classes)
        operators = {operator for operator, _ in items}
        if "" in operators and operators & {ADD, REMOVE}:
            raise _build_error(path, f"has {cell!r}; write either all of its labels, or only edits")
        if "" in operators or not items:
            present = {name for operator, name in items if not operator}
            if NO_LABELS in present and len(present) > 1:
                raise _build_error(path, f"has {cell!r}, but `none` means that no label applies")
            unlabelled = [name for operator, name in items if operator]
            label = format_label_set(present - {NO_LABELS}, unlabelled) if items else ""
            _set_label(whole_sets, path, label)
            continue
        for operator, name in items:
            if edits[path].setdefault(name, operator) != operator:
                raise _build_error(path, f"has contradictory edits of {name!r}; delete one")

    labels = dict(whole_sets)
    for path, operator_by_name in edits.items():
        if whole_sets.get(path) == "":
            raise _build_error(path, "is both excluded and edited; delete one of the rows")
        old_present, old_unlabelled = parse_label_set(whole_sets.get(path, original_labels[path]))
        states = dict.fromkeys(old_present, ADD) | dict.fromkeys(old_unlabelled, UNLABELLED_PREFIX)
        if not whole_sets.get(path, original_labels[path]):  # Nothing else is known of this image.
            states = dict.fromkeys(known_classes.values(), UNLABELLED_PREFIX)
        states |= operator_by_name
        labels[path] = format_label_set(
            (name for name, state in states.items() if state == ADD),
            (name for name, state in states.items() if state == UNLABELLED_PREFIX),
        )
    return labels


def validate_class(path: str, label: str, known_classes: Collection[str]) -> None:
    """Raise ScenelabError if `label`, which a row gives to `path`, isn't in `known_classes`."""
    if label in known_classes:
        return
    similar_class = find_similar_class(label, known_classes)
    suggestion = f" (did you mean {similar_class!r}?)" if similar_class else ""
    raise ScenelabError(
        f"corrections.csv gives {escape_control_characters(path)} the label {label!r}, "
        f"which is not a class of the dataset{suggestion}. Correct the label, or add it to "
        "`classes` in params.yaml to create the class."
    )


def find_similar_class(label: str, classes: Iterable[str]) -> str | None:
    """Return the first of `classes` for which `label` may be a typo."""
    for name in sorted(filter(None, classes)):
        if compute_edit_distance(label, name) <= get_max_typo_distance(label, name):
            return name
    return None


def _parse_items(path: str, cell: str, known_classes: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return each label in `cell` after its operator, which is "" if it has none."""
    if cell.upper() == SPREADSHEET_ERROR:
        problem = f"has {cell}, since a spreadsheet took an edit for a formula; type it as '+label"
        raise _build_error(path, problem)
    items = []
    for text in filter(None, map(str.strip, cell.split(SEPARATOR))):
        operator, name = "", text
        if get_class_key(text) == NO_LABELS:
            items.append((operator, NO_LABELS))
            continue
        if text[0] in (ADD, REMOVE, UNLABELLED_PREFIX) and get_class_key(text) not in known_classes:
            operator, name = text[0], text[1:].strip()
        if get_class_key(name) not in known_classes:
            validate_class(path, name, known_classes.values())
        items.append((operator, known_classes[get_class_key(name)]))
    return items


def _set_label(labels: dict[str, str], path: str, label: str) -> None:
    previous_label = labels.setdefault(path, label)
    if previous_label != label:
        raise ScenelabError(
            f"corrections.csv lists {escape_control_characters(path)} twice, with the "
            f"labels {previous_label!r} and {label!r}; delete one of the rows"
        )


def _build_error(path: str, problem: str) -> ScenelabError:
    return ScenelabError(f"in corrections.csv, {escape_control_characters(path)} {problem}")
