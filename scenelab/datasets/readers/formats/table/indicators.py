"""Read 0/1 columns, each of which says whether one label applies."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress

from scenelab.datasets.label_sets import NO_LABELS, LabelSet
from scenelab.datasets.labels import MISSING_VALUE, normalize_case
from scenelab.errors import ScenelabError

# These include Excel's booleans in German, French, Spanish, Italian and Dutch.
TRUE_VALUES = {"1", "1.0", "true", "yes", "x", "wahr", "vrai", "verdadero", "vero", "waar"}
FALSE_VALUES = {"0", "0.0", "false", "no", "falsch", "faux", "falso", "onwaar"}
BOOLEAN_VALUES = TRUE_VALUES | FALSE_VALUES | {""}
# Absent in a table of 1 and -1, as in CelebA. Beside 0 it is uncertain, as in CheXpert.
MINUS_ONE = {"-1", "-1.0"}
ROBOFLOW_UNLABELLED_TITLE = "Unlabeled"
MAX_TYPO_FRACTION = 0.2  # Of a 0/1 column's filled cells. With more, it is another kind of column.
MAX_DISTINCT_TYPOS = 3


def is_indicator_column(cells: Sequence[str], values: Collection[str]) -> bool:
    """Return whether a column has 0/1 values, apart from missing ones and a few typos.

    `values` are its distinct cells after `normalize_case`.
    """
    flags = (TRUE_VALUES | FALSE_VALUES | MINUS_ONE).intersection(values)
    if not flags:
        return False
    typos = {value for value in values if value not in flags and not is_missing_value(value)}
    if not typos or len(typos) > MAX_DISTINCT_TYPOS:
        return not typos
    counts = Counter(map(normalize_case, cells))
    typo_count, flag_count = (sum(counts[value] for value in part) for part in (typos, flags))
    return typo_count <= MAX_TYPO_FRACTION * (typo_count + flag_count)


class IndicatorParser:
    """Maps the 0/1 cells of a row to its labels.

    In a multi-label task, a blank cell means not labelled. The exception is a table that only marks
    the labels that apply, which would otherwise have no negative example.

    Args:
        names: The label of each column.
        cells: The distinct cells of those columns.
        is_multilabel: Whether the task is multi-label.
    """

    def __init__(self, names: Sequence[str], cells: Collection[str], is_multilabel: bool) -> None:
        self._names = names
        self._is_multilabel = is_multilabel
        values = {cell: normalize_case(cell) for cell in cells}
        false_values = MINUS_ONE if FALSE_VALUES.isdisjoint(values.values()) else FALSE_VALUES
        self._true_cells = {cell for cell in cells if values[cell] in TRUE_VALUES}
        self._false_cells = {cell for cell in cells if values[cell] in false_values}
        blank_cells = {c for c in cells if values[c] in MINUS_ONE or is_missing_value(values[c])}
        self._blank_cells = blank_cells - self._false_cells
        self._invalid_cells = set(cells) - self._true_cells - self._false_cells - blank_cells

    def parse_row(self, cells: Sequence[str]) -> LabelSet:
        """Return a row's labels, with `none` if none applies, or no name if it isn't labelled.

        Raises:
            ScenelabError: A cell is neither 0, 1 nor blank.
        """
        marked = self._select_names(cells, self._true_cells)
        present = tuple(name for name in marked if name != ROBOFLOW_UNLABELLED_TITLE)
        if not self._is_multilabel:
            return LabelSet(present)
        if invalid_names := self._select_names(cells, self._invalid_cells):
            cell = cells[self._names.index(invalid_names[0])]
            raise ScenelabError(
                f"the column {invalid_names[0]} has {cell!r}, not 0, 1 or a blank; correct the "
                "cell, or remove the column if it is not a label"
            )
        if not present and (marked or self._false_cells.isdisjoint(cells)):
            return LabelSet()
        unlabelled = self._select_names(cells, self._blank_cells) if self._false_cells else ()
        return LabelSet(present or (NO_LABELS,), unlabelled)

    def _select_names(self, cells: Sequence[str], selection: set[str]) -> tuple[str, ...]:
        if not selection:
            return ()
        return tuple(compress(self._names, map(selection.__contains__, cells)))


def is_missing_value(value: str) -> bool:
    """Return whether a 0/1 column's cell, after `normalize_case`, means not labelled."""
    return value == "na" or bool(MISSING_VALUE.fullmatch(value))
