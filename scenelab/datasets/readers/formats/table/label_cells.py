"""Read the labels in a column whose cells are class names, or lists of them."""

import ast
import re
from collections.abc import Collection

from scenelab.datasets.label_sets import NO_LABELS
from scenelab.datasets.labels import find_missing_values
from scenelab.datasets.readers.formats.table.columns import Column
from scenelab.datasets.readers.label_lists import LabelLists, find_evident_lists, split_label_lists
from scenelab.errors import ScenelabError

PLURAL_KEY = r"tags|labels"
MULTI_HOT_VECTOR = re.compile(r"\[\s*[01](\.0?)?([,\s]+[01](\.0?)?){2,}\s*\]")


class LabelCellParser:
    """Maps the cells of one column to their labels.

    Args:
        column: The label column.
        directory_classes: A value such as `NA` is a label if it is among these.
        is_multilabel: Whether the task is multi-label.
        allow_spaces: Whether a space may delimit labels in a multi-label task.
    """

    def __init__(
        self,
        column: Column,
        directory_classes: Collection[str],
        *,
        is_multilabel: bool,
        allow_spaces: bool,
    ) -> None:
        self._is_multilabel = is_multilabel
        cells = set(column.cells)
        missing_values = find_missing_values(cells).difference(directory_classes)
        texts = {cell for cell in cells - missing_values if not cell.startswith(("[", "{"))}
        has_plural_title = column.matches_key(PLURAL_KEY)
        vectors = _split_multi_hot_vectors(cells - missing_values)
        if is_multilabel:
            self._labels_by_cell = vectors | split_label_lists(
                {text for text in texts if not _is_tuple(text)},
                has_plural_title,
                allow_spaces=allow_spaces,
            )
        else:
            self._labels_by_cell = find_evident_lists(texts, has_plural_title)
            self._labels_by_cell |= {cell: ones for cell, ones in vectors.items() if len(ones) > 1}
        self._labels_by_cell |= dict.fromkeys(missing_values, ())

    def parse_cell(self, cell: str) -> tuple[str, ...]:
        """Return the names in `cell`. Raises ScenelabError if it is a record, such as a box."""
        if cell not in self._labels_by_cell:
            self._labels_by_cell[cell] = self._parse_nested_cell(cell)
        return self._labels_by_cell[cell]

    def _parse_nested_cell(self, cell: str) -> tuple[str, ...]:
        if not cell.startswith(("[", "{")) and not _is_tuple(cell):
            return (cell,)
        # A list as JSON, Python or NumPy prints it. Label Studio nests it under "choices".
        lists = re.findall(r'"choices": ?\[(.*?)\]', cell)
        lists = lists or re.findall(r"""^\[((?:["'\d].*)?)\]$""", cell)
        lists = lists or re.findall(r"""^[({]('[^:]*)[)}]$""", cell)
        if lists:
            try:
                items = ast.literal_eval(
                    "[" + ",".join(filter(None, lists)).replace("' '", "','") + "]"
                )
                labels = tuple(dict.fromkeys(filter(None, map(str, items))))
                return labels or ((NO_LABELS,) if self._is_multilabel else ())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                pass  # It is a name in brackets, or a list with no quotes.
        if '"result": []' in cell:  # A task that was skipped in Label Studio.
            return ()
        if cell.startswith(('{"', '[{"')):
            raise ScenelabError(f"its label is a record, not a class name: {cell[:60]}")
        if self._is_multilabel and cell.endswith(("]", "}")):
            is_numeric = re.fullmatch(r"[\d\s]+", cell[1:-1])
            names = re.split(r"\s" if is_numeric else "[,;]", cell[1:-1])
            return tuple(filter(None, map(str.strip, names))) or (NO_LABELS,)
        return (cell,)


def _is_tuple(cell: str) -> bool:
    return cell.startswith("('") and cell.endswith(")")


def _split_multi_hot_vectors(cells: Collection[str]) -> LabelLists:
    """If all `cells` are like `[0, 1, 1]`, map each to the indices of its ones."""
    if not all(map(MULTI_HOT_VECTOR.fullmatch, cells)):
        return {}
    lists = {}
    for cell in cells:
        flags = re.findall(r"([01])(?:\.0?)?", cell)
        indices = tuple(str(index) for index, flag in enumerate(flags) if flag == "1")
        lists[cell] = indices or (NO_LABELS,)
    return lists
