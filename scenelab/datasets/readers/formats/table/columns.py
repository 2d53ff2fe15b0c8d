"""Decide which of a table's columns hold the label, the split and the group."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, combinations, repeat, zip_longest

from scenelab.datasets.labels import MISSING_VALUE, get_class_key, normalize_case
from scenelab.datasets.readers.formats.table.header import (
    LABEL_KEY,
    PATH_KEY,
    build_choice_error,
    count_columns,
    find_path_column,
    find_titled_columns,
    get_column_key,
    split_header,
)
from scenelab.datasets.readers.formats.table.indicators import (
    BOOLEAN_VALUES,
    FALSE_VALUES,
    TRUE_VALUES,
    is_indicator_column,
    is_missing_value,
)
from scenelab.datasets.readers.interface import DatasetFiles
from scenelab.datasets.readers.names import (
    FILLER_WORDS,
    HELD_OUT_SPLITS,
    SPLIT_ALIASES,
    parse_split,
    parse_unambiguous_split,
    split_words,
)
from scenelab.datasets.readers.paths import take_sample
from scenelab.datasets.readers.table_files import Row, Table, build_file_error
from scenelab.errors import ScenelabError

# Column titles, as `get_column_key` returns them.
SUBJECT_KEY = r"(room|scene|species|breed)(type|name)?|annotations?|groundtruth|gt"
LIKELY_LABEL_KEY = rf"{SUBJECT_KEY}|tags?|type|y"
SPLIT_KEY = r"(data)?(split|set|subset|partition)|mluse"
SPLIT_FLAG_KEY = rf"(is|in|for)?({'|'.join(SPLIT_ALIASES)})({FILLER_WORDS})?"
PRESENCE_KEY = r"(is)?(present|positive)|presence|applies|value|confidence"
METADATA_KEY = (
    r".*(author|photographer|annotator|licen[cs]e|credit|source|url|date|time|camera|width|height"
    r"|size|note|comment|caption|description|title|confidence|score|fold|hash)s?"
    r"|text|prompt|decision|id|index|unnamed|(created|updated)at|year|month|rating|format|mode"
    r"|channels|lens|iso|exposure|aperture|focallength|flash|orientation|device|"
)
# Things of which a dataset has several correlated images.
ENTITY_KEY = (
    r"group|listing|house|home|property|apartment|flat|building|site|location|patient|subject"
    r"|participant|case|study|lesion|specimen|video|clip|sequence|burst|session|visit"
    r"|hotel|address|shoot|album|recording|sourcevideo"
)
ENTITY_ID_KEY = rf"({ENTITY_KEY})(id|uu?id|no|nr|num|number|key|code|ref|name)"
MIN_INFERRED_GROUPS = 4  # With fewer values, a column is more likely an attribute than a group.


@dataclass(eq=False)
class Column:
    index: int
    title: str  # Its number from 1 if the table has no header.
    key: str  # The title's letters, or "untitled".
    cells: Sequence[str]
    values: set[str]  # The distinct cells, after `normalize_case`.
    is_boolean: bool

    def matches_key(self, key_pattern: str) -> bool:
        """Return whether the column's whole key matches `key_pattern`."""
        return bool(re.fullmatch(key_pattern, self.key))


@dataclass
class Schema:
    """The role of each of a table's columns."""

    header: list[str]  # Empty if the table has none.
    rows: list[Row]
    path_index: int
    columns: list[Column]  # All but the path column.
    labels: list[Column] = field(default_factory=list)
    is_one_hot: bool = False  # Whether each of `labels` is the 0/1 column of one label.
    presence: Column | None = None  # In a row for each label, whether that label applies.
    is_label_guessed: bool = False  # Whether only the values suggest that they are labels.
    label_titles: list[str] = field(default_factory=list)  # Of all columns that may be the label.
    split: Column | None = None
    group: Column | None = None
    errors: list[ScenelabError] = field(default_factory=list)


def infer_schema(
    table: Table, dataset: DatasetFiles, class_keys: Collection[str], has_other_labels: bool
) -> Schema | None:
    """Return the table's schema, or None if no column names the dataset's images.

    A column whose values are all in `class_keys`, the classes known so far, is the label column.
    With `has_other_labels`, a column such as `hotel_id` is never guessed to be the label.
    """
    settings = dataset.settings
    header, rows = split_header(table.rows, dataset)
    path_index = find_path_column(table.name, header, rows, dataset)
    if path_index is None:
        return None
    rows = [row for row in rows if _is_data_row(row, header, path_index, dataset)]
    columns = _build_columns(header, rows, path_index, dataset.is_multilabel)
    schema = Schema(header, rows, path_index, columns)
    for title in ("path", "label", "split", "group"):
        if len(find_titled_columns(header, title)) > 1:
            schema.errors.append(build_file_error(table.name, f"has two columns called {title}"))

    def get_titled(title: str | None) -> list[Column]:
        indices = find_titled_columns(header, title)
        return [column for column in columns if column.index in indices][:1]

    schema.labels = get_titled(settings.label_column)
    groups = get_titled(settings.group_column)
    free = [column for column in schema.columns if column not in (*schema.labels, *groups)]
    indicators, split_flags = _find_indicators(free, dataset.is_multilabel)
    if len(indicators) > 2:
        for column in indicators:  # `train` or `target` is then only a class name.
            column.key = "class indicator"
    if dataset.is_multilabel and indicators:
        schema.split = _find_split_column([c for c in free if c not in indicators], has_labels=True)
        free = [column for column in free if column not in split_flags]
    else:
        schema.split = _find_split_column(free, has_labels=bool(schema.labels))
    has_label_title = any(column.matches_key(LABEL_KEY) for column in free)
    free = [column for column in free if column is not schema.split and column.values - {""}]

    if not settings.label_column:
        candidates = [column for column in free if not column.matches_key(f"group|{ENTITY_ID_KEY}")]
        has_path_title = bool(header) and get_column_key(header[path_index]) == "path"
        labels, schema.is_label_guessed = _find_label_columns(
            candidates, class_keys, has_path_title, dataset.is_multilabel
        )
        if schema.is_label_guessed and has_label_title:
            labels = []  # The label column exists, but is still empty.
        elif schema.is_label_guessed and has_other_labels:
            labels = [
                c for c in labels if not _find_group_columns([c], []) or not _is_foreign_key(c)
            ]
        schema.is_one_hot = _is_one_hot(labels, dataset.is_multilabel)
        uses_all = schema.is_one_hot or (dataset.is_multilabel and _hold_one_label_each(labels))
        schema.labels = labels if uses_all else _drop_equivalent_columns(labels)
        if dataset.is_multilabel and schema.is_one_hot:
            # Otherwise a label that this table leaves blank throughout would count as absent.
            blank_columns = [c for c in columns if c not in groups and _is_blank_indicator(c)]
            schema.labels = [*schema.labels, *blank_columns]
        schema.label_titles = titles = [column.title for column in schema.labels]
        if not uses_all and len(schema.labels) > 1:
            role = "that may be the label"
            schema.errors.append(build_choice_error(table.name, role, titles, "split.label_column"))
            del schema.labels[1:]
    elif dataset.is_multilabel:
        schema.is_one_hot = _is_one_hot(schema.labels, is_multilabel=True)
    if dataset.is_multilabel and len(schema.labels) == 1 and not schema.is_one_hot:
        schema.presence = next(filter(_is_presence_column, indicators), None)
    if not settings.group_column:
        groups = _find_group_columns([c for c in free if c not in schema.labels], schema.labels)
        if len(groups) > 1:
            titles = [column.title for column in groups]
            role = "that may be the group"
            schema.errors.append(build_choice_error(table.name, role, titles, "split.group_column"))
    schema.group = groups[0] if groups else None
    return schema


@lru_cache(256)
def parse_split_flag(key: str) -> str:
    """Return the split that a boolean column such as `is_valid` marks, or ""."""
    match = re.fullmatch(SPLIT_FLAG_KEY, key)
    if not match:
        return ""
    return parse_split(match[2]) if match[1] else parse_unambiguous_split(match[2])


def _build_columns(
    header: list[str], rows: list[Row], path_index: int, is_multilabel: bool
) -> list[Column]:
    column_count = count_columns(header, rows)
    if is_multilabel and not header:  # A late row may have more labels than any before it.
        column_count = max((len(row.cells) for row in rows), default=0)
    cells_by_column = zip_longest(*(row.cells for row in rows), fillvalue="")
    padded_cells = chain(cells_by_column, repeat(("",) * len(rows)))
    columns = []
    for index, cells in zip(range(column_count), padded_cells, strict=False):
        if index != path_index:
            title = header[index] if header else str(index + 1)
            key = get_column_key(title) if header else "untitled"
            values = set(map(normalize_case, set(cells)))
            is_boolean = values <= BOOLEAN_VALUES
            if is_multilabel:
                is_boolean = is_indicator_column(cells, values)
            columns.append(Column(index, title, key, cells, values, is_boolean))
    return columns


def _is_data_row(row: Row, header: list[str], path_index: int, dataset: DatasetFiles) -> bool:
    """Reject a repeated header, a Markdown rule, a code fence and a comment."""
    path = row.get_cell(path_index)
    if header and (path == header[path_index] or path.endswith("---")):
        return False
    return not row.cells[0].startswith(("#", "```")) or dataset.images.matches_image(path)


def _find_indicators(
    columns: list[Column], is_multilabel: bool
) -> tuple[list[Column], list[Column]]:
    """Return the 0/1 columns that may each stand for a label, and those that may mark a split."""
    booleans = [column for column in columns if column.is_boolean]
    split_flags = [column for column in booleans if parse_split_flag(column.key)]
    if is_multilabel:
        if not any(column.key in SPLIT_ALIASES.keys() - {"train"} for column in split_flags):
            split_flags = [column for column in split_flags if column.key != "train"]
        return [column for column in booleans if column not in split_flags], split_flags
    is_one_hot = len(booleans) > len(split_flags) and set(_count_true_cells(booleans)) == {1}
    return booleans if is_one_hot else [], split_flags


def _find_split_column(columns: list[Column], has_labels: bool) -> Column | None:
    candidates = [
        column for column in columns if not column.matches_key(f"{LABEL_KEY}|{SUBJECT_KEY}")
    ]
    has_labels = has_labels or len(candidates) < len(columns)
    candidates.sort(key=lambda c: (c.key != "split", parse_split_flag(c.key) != "test"))
    for column in candidates:
        values = column.values - {"", "unassigned"}
        if values and column.key == "split":
            return column
        if not 0 < len(values) <= 10:
            continue
        splits = set(map(parse_split, values))
        if (any(splits) and column.matches_key(SPLIT_KEY)) or (all(splits) and len(splits) > 1):
            return column
        # The other values may be blank, or words in another language, which are then refused.
        marks_held_out = any(parse_unambiguous_split(value) in HELD_OUT_SPLITS for value in values)
        if (
            has_labels
            and marks_held_out
            and len(values) < 4
            and not column.matches_key(METADATA_KEY)
        ):
            return column
        is_flag = column.is_boolean and parse_split_flag(column.key)
        if is_flag and (has_labels or column.key.startswith("is")):
            return column
    return None


def _find_label_columns(
    columns: list[Column], class_keys: Collection[str], has_path_title: bool, is_multilabel: bool
) -> tuple[list[Column], bool]:
    """Return the columns that may hold the labels, and whether that is a guess from the values."""
    titled = [column for column in columns if column.matches_key(LABEL_KEY)]
    exact = [column for column in titled if column.key == "label"]
    if exact and (has_path_title or len(_drop_equivalent_columns(titled)) > 1):
        return exact, False
    if titled:
        return titled, False
    known = []
    for column in columns if class_keys else ():
        values = column.values - {""}
        if all(get_class_key(v) in class_keys for v in values) and not "".join(values).isdigit():
            known.append(column)
    if known:
        return known, False

    booleans = [column for column in columns if column.is_boolean]
    others = [column for column in columns if not column.is_boolean]
    if likely := [column for column in others if column.matches_key(LIKELY_LABEL_KEY)]:
        return likely, not any(column.matches_key(SUBJECT_KEY) for column in likely)
    if is_multilabel and (lists := list(filter(_has_delimited_lists, others))):
        return lists, True
    if not any(value.isdigit() for c in others for value in c.values) and _hold_one_label_each(
        others
    ):
        return others, True
    candidates = others if len(booleans) > 1 else columns
    categorical = [column for column in candidates if _is_categorical(column, len(columns) == 1)]
    if len(booleans) > 1:
        true_counts = _count_true_cells(booleans)
        is_one_hot = true_counts.count(1) > 0.9 * len(true_counts)
        if is_one_hot or is_multilabel or not categorical:
            return booleans, not is_one_hot and 0 in true_counts
    return [column for column in categorical if not _is_foreign_key(column)] or categorical, True


def _has_delimited_lists(column: Column) -> bool:
    has_lists = any(re.search(r"[;|]|^\[", value) for value in column.values)
    return has_lists and not column.matches_key(METADATA_KEY)


def _hold_one_label_each(columns: list[Column]) -> bool:
    """Return whether the columns are like `tag1` and `tag2`, and not like two people's labels."""
    if len(columns) < 2 or len({column.key for column in columns}) > 1:
        return False
    if not any(first.values & second.values - {""} for first, second in combinations(columns, 2)):
        return False
    rows = zip(*(take_sample(column.cells) for column in columns), strict=True)
    lists = [names for row in rows if len(names := list(filter(None, row))) > 1]
    return sum(len(set(names)) < len(names) for names in lists) <= len(lists) / 4


def _is_blank_indicator(column: Column) -> bool:
    has_other_role = column.matches_key(f"untitled|group|{SPLIT_KEY}|{METADATA_KEY}|{LABEL_KEY}")
    return bool(column.title) and not has_other_role and all(map(is_missing_value, column.values))


def _is_presence_column(column: Column) -> bool:
    has_negatives = not FALSE_VALUES.isdisjoint(column.values)
    return has_negatives and bool(re.fullmatch(PRESENCE_KEY, get_column_key(column.title)))


def _is_categorical(column: Column, is_only_column: bool) -> bool:
    value_count, row_count = len(column.values), len(column.cells)
    has_fractions = any(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", value) for value in column.values)
    if has_fractions or column.matches_key(METADATA_KEY) or value_count > max(20, row_count / 2):
        return False
    return is_only_column or 1 < value_count < row_count


def _count_true_cells(columns: list[Column]) -> list[int]:
    """Count the true cells in each of a sample of the rows."""
    rows = zip(*(take_sample(column.cells) for column in columns), strict=True)
    return [sum(normalize_case(cell) in TRUE_VALUES for cell in row) for row in rows]


def _is_one_hot(columns: list[Column], is_multilabel: bool) -> bool:
    if len(columns) == 1:  # One split's table may have a single class, which is always true.
        has_label_title = columns[0].matches_key(f"{LABEL_KEY}|{LIKELY_LABEL_KEY}|untitled")
        is_indicator = columns[0].is_boolean if is_multilabel else columns[0].values <= TRUE_VALUES
        return is_indicator and not has_label_title
    return bool(columns) and all(column.is_boolean for column in columns)


def _determines_column(column: Column, other: Column) -> bool:
    """Return whether each value of `column` occurs with only one value of `other`."""
    return len(set(zip(column.cells, other.cells, strict=True))) == len(set(column.cells))


def _drop_equivalent_columns(columns: list[Column]) -> list[Column]:
    """Of columns that partition the rows alike, such as an ID and a name, keep the textual one."""

    def is_numeric(column: Column) -> bool:
        return all(re.fullmatch(r"[-\d.]+", v) or MISSING_VALUE.fullmatch(v) for v in column.values)

    kept: list[Column] = []
    for column in sorted(columns, key=is_numeric)[:10]:
        if not any(
            _determines_column(column, other) and _determines_column(other, column)
            for other in kept
        ):
            kept.append(column)
    return kept


def _is_foreign_key(column: Column) -> bool:
    """Return whether the title is `<thing>_id`, and the thing is no image, label or metadata."""
    match = re.fullmatch(r"(.+) (id|uid|uuid|guid)", " ".join(split_words(column.title)))
    excluded = f"{PATH_KEY}|{LABEL_KEY}|{METADATA_KEY}|.*(worker|labell?er|reviewer|task|job)"
    return bool(match and not re.fullmatch(excluded, match[1].replace(" ", "")))


def _find_group_columns(columns: list[Column], labels: list[Column]) -> list[Column]:
    """Return the best candidates for the group. Several mean that the table is ambiguous."""
    inferred = [
        column
        for column in columns
        if (_is_foreign_key(column) or column.matches_key(ENTITY_KEY))
        and MIN_INFERRED_GROUPS <= len(column.values) < len(column.cells)
        and not any(_determines_column(label, column) for label in labels)
    ]
    candidates = (
        [column for column in columns if column.matches_key("group(id)?")][:1]
        or [
            column
            for column in columns
            if column.matches_key(ENTITY_ID_KEY) and len(column.values) > 1
        ]
        or inferred
    )
    # Where they nest, as lesions do in patients, the coarsest keeps the others together too.
    for column in candidates:
        if all(_determines_column(other, column) for other in candidates):
            return [column]
    return candidates
