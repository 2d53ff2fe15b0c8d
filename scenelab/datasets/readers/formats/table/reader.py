"""Select the tables that hold a dataset's labels, splits or groups, whatever they are called."""

import posixpath
import re
from dataclasses import dataclass, field

from scenelab.datasets.label_sets import NO_LABELS
from scenelab.datasets.labels import get_class_key
from scenelab.datasets.readers.annotations import AnnotationFile, agrees_with_base, build_result
from scenelab.datasets.readers.formats.directories import are_plausible_classes
from scenelab.datasets.readers.formats.table.class_names import (
    NAMES_FILE,
    find_class_names,
    parse_class_indices,
)
from scenelab.datasets.readers.formats.table.columns import Schema, infer_schema
from scenelab.datasets.readers.formats.table.header import LABEL_KEY, get_column_key
from scenelab.datasets.readers.formats.table.rows import read_annotations
from scenelab.datasets.readers.interface import Annotation, DatasetFiles, ReaderResult
from scenelab.datasets.readers.names import (
    HELD_OUT_SPLITS,
    SPLIT_ALIASES,
    find_split_word,
    split_words,
)
from scenelab.datasets.readers.paths import get_stem
from scenelab.datasets.readers.table_files import (
    JSON_SUFFIXES,
    TABLE_SUFFIXES,
    Table,
    build_file_error,
    read_tables,
)
from scenelab.errors import ParameterRequiredError, ScenelabError, format_list
from scenelab.images import is_image_name

LAYOUT = "table"
MAIN_TABLE = "labels.csv"  # At the top level, it always holds the labels or the class names.
MIN_PLACEHOLDER_ROWS = 5  # One label on this many test images, and no other, is suspect.


@dataclass(eq=False)
class ImageTable:
    """A table with a column that names the images."""

    table: Table
    schema: Schema
    file: AnnotationFile
    is_multilabel: bool

    @property
    def labels(self) -> set[str]:
        labels = {label for annotation in self.file.annotations for label in annotation.labels}
        return labels - {NO_LABELS} if self.is_multilabel else labels

    @property
    def splits(self) -> set[str]:
        return {annotation.split for annotation in self.file.annotations}

    @property
    def declares_labels(self) -> bool:
        """Whether the file's name or a column's title says that it holds labels."""
        name = posixpath.basename(self.table.name).lower()
        is_split_list = not self.schema.header and (find_split_word(name) or "trainval" in name)
        has_label_name = is_split_list or re.search("label|class|annot|truth", name)
        return bool(self.schema.labels and (has_label_name or not self.schema.is_label_guessed))

    def rename_labels(self, names: dict[str, str]) -> None:
        """Replace each label by its entry in `names`, and drop the labels that have none."""
        for index, annotation in enumerate(self.file.annotations):
            labels = tuple(names[label] for label in annotation.labels if label in names)
            unlabelled = tuple(names[label] for label in annotation.unlabelled if label in names)
            self.file.annotations[index] = annotation._replace(labels=labels, unlabelled=unlabelled)

    def discard_labels(self) -> None:
        """Keep only the split and groups. Errors stay only if the groups depend on them."""
        self.rename_labels({})
        self.schema.labels = []
        errors = [error for error in self.file.errors if "split.label_column" not in str(error)]
        self.file = self.file._replace(errors=errors if self.schema.group else [])


@dataclass
class TableScan:
    image_tables: list[ImageTable] = field(default_factory=list)
    other_tables: list[Table] = field(default_factory=list)
    errors: dict[str, ScenelabError] = field(default_factory=dict)  # By unreadable file.
    unused: dict[str, str] = field(default_factory=dict)  # Why each table isn't used, so far.


def find_files(dataset: DatasetFiles) -> list[str]:
    return [path for path in dataset.other_paths if path.lower().endswith(TABLE_SUFFIXES)]


def read_dataset(dataset: DatasetFiles, paths: list[str], base: ReaderResult) -> ReaderResult:
    """Apply the tables that are meant as labels, or that add a split or groups to `base`."""
    base_labels = {annotation.label for annotation in base.annotations} - {""}
    class_keys = set(map(get_class_key, base_labels))
    has_classes = len(class_keys) > 1 and not base.error
    trusts_base = has_classes and (
        not base.uses_directory_names or are_plausible_classes(class_keys)
    )
    scan = _scan_tables(dataset, paths, base, base_labels, trusts_base)
    label_column = dataset.settings.label_column
    is_requested = dataset.settings.layout == LAYOUT or label_column not in (None, "none")
    is_requested |= any(item.table.name.lower() == MAIN_TABLE for item in scan.image_tables)
    prefers_base = trusts_base and not is_requested
    if prefers_base and base.uses_directory_names:
        _check_no_competing_labels(scan.image_tables, base)
    selected = _select_tables(scan.image_tables, accept_guesses=not prefers_base)
    for item in selected:
        if _has_false_labels(item, selected, class_keys if prefers_base else set()):
            item.discard_labels()
    if not selected and base.uses_directory_names:
        _check_no_unusable_table(scan, base, trusts_base)
    names_source = _replace_indices_with_class_names(selected, scan, base if prefers_base else None)

    annotations = [annotation for item in selected for annotation in item.file.annotations]
    is_redundant = (
        has_classes
        and not is_requested
        and (trusts_base or any(item.schema.labels for item in selected))
        and _adds_nothing(annotations, base)
    )
    for item in selected:
        scan.unused[item.table.name] = str(next(iter(item.file.errors), "it adds nothing"))
    if not selected or is_redundant:
        result = base
    else:
        for item in selected:
            del scan.unused[item.table.name]
            for path, error in scan.errors.items():
                if _strip_split_words(path) == _strip_split_words(item.table.name):
                    raise error  # It is one of a set, such as each split's metadata.jsonl.
        result = _build_table_result(selected, base, names_source)
    unread_paths = [*scan.errors, *_find_uninterpreted_tables(scan)]
    return result._replace(unused_tables=scan.unused, unread_paths=unread_paths)


def _scan_tables(
    dataset: DatasetFiles,
    paths: list[str],
    base: ReaderResult,
    base_labels: set[str],
    trusts_base: bool,
) -> TableScan:
    scan = TableScan()
    has_training_classes = base.layout == "splits" and not base.error
    class_keys = set(map(get_class_key, base_labels)) if has_training_classes else set()
    for path in paths:
        if "submission" in get_stem(path).lower():
            scan.unused[path] = "a sample submission holds no true labels"
            continue
        if posixpath.basename(path).lower() == "corrections.csv":
            scan.unused[path] = "it belongs in the project's directory"
            continue
        try:
            for table in read_tables(dataset.root, path, dataset.settings.encoding):
                has_other_labels = trusts_base and path.lower() != MAIN_TABLE
                if schema := infer_schema(table, dataset, class_keys, has_other_labels):
                    file = read_annotations(table.name, schema, dataset, base_labels)
                    scan.image_tables.append(ImageTable(table, schema, file, dataset.is_multilabel))
                else:
                    scan.other_tables.append(table)
        except ScenelabError as error:
            is_ambiguous = isinstance(error, ParameterRequiredError)
            if path.lower() == MAIN_TABLE or (is_ambiguous and NAMES_FILE.search(path)):
                raise
            scan.errors[path] = error
            scan.unused[path] = str(error).removeprefix(format_list([path])).lstrip(", ")

    label_column = dataset.settings.label_column
    lacks_labels = scan.image_tables and not any(item.schema.labels for item in scan.image_tables)
    if label_column not in (None, "none") and lacks_labels and base.uses_directory_names:
        names = format_list(item.table.name for item in scan.image_tables)
        raise build_file_error(names, f"has no column called {label_column} (split.label_column)")
    has_indices = any(parse_class_indices(item.labels) for item in scan.image_tables)
    for item in scan.image_tables.copy():
        is_short = len(item.file.annotations) < len(dataset.images.image_paths) / 2
        is_main = item.table.name.lower() == MAIN_TABLE
        if (has_indices or (is_short and not is_main)) and _lists_class_names(item):
            scan.image_tables.remove(item)
            scan.other_tables.append(item.table)
        elif item.schema.labels:
            scan.unused[item.table.name] = "set split.label_column to use it"
        else:
            scan.unused[item.table.name] = "no label column"
    scan.unused |= {table.name: "no column names the images" for table in scan.other_tables}

    usable_names = [item.table.name for item in scan.image_tables if item.schema.labels]
    if has_indices:
        usable_names += [table.name for table in scan.other_tables]
    for name, reason in scan.unused.items():
        if name.lower() == MAIN_TABLE and name not in usable_names:
            problem = "needs a header with the columns path and label, and rows below it"
            raise build_file_error(name, f"{problem} ({reason})")
    return scan


def _lists_class_names(item: ImageTable) -> bool:
    """`1 kitchen` in classes.txt names a class, even if there is an image called 1.jpg."""
    if not NAMES_FILE.search(item.table.name) or any(item.splits):
        return False
    has_unique_names = len(item.labels) in (0, len(item.file.annotations))
    last_row = item.table.rows[-1].cells
    has_index = any(map(str.isdigit, last_row)) and not any(map(is_image_name, last_row))
    return has_unique_names and has_index and not parse_class_indices(item.labels)


def _select_tables(tables: list[ImageTable], accept_guesses: bool) -> list[ImageTable]:
    """Return the most likely label tables, followed by those that give a split or groups."""
    labelled = [item for item in tables if item.schema.labels]
    selected = (
        [item for item in labelled if item.table.name.lower() == MAIN_TABLE]
        or [item for item in labelled if item.declares_labels]
        or (labelled if accept_guesses else [])
    )
    has_held_out = any(not item.splits.isdisjoint(HELD_OUT_SPLITS) for item in tables)
    for item in tables:
        gives_split = has_held_out and any(item.splits)
        gives_groups = any(annotation.group for annotation in item.file.annotations)
        if item not in selected and (gives_split or gives_groups):
            selected = [*selected, item]
    return selected


def _has_false_labels(item: ImageTable, selected: list[ImageTable], class_keys: set[str]) -> bool:
    """A table of splits or groups may have placeholders, or an attribute that resembles labels."""
    keys = set(map(get_class_key, item.labels))
    is_held_out = item.splits <= set(HELD_OUT_SPLITS)
    if is_held_out and keys == {"-1"}:
        return True
    is_constant = len(keys) == 1 and len(item.file.annotations) >= MIN_PLACEHOLDER_ROWS
    if item.splits == {"test"} and is_constant and len(selected) > 1:
        raise build_file_error(
            item.table.name,
            f"gives every image the label {format_list(keys)}, which may be only a placeholder. If "
            f"so, remove that column; if not, put all rows in {MAIN_TABLE}, with a split column",
        )
    is_doubtful = not item.declares_labels or (is_held_out and not parse_class_indices(keys))
    if not (keys and item.schema.is_label_guessed and is_doubtful):
        return False
    for other in selected:
        if not other.schema.is_label_guessed:
            class_keys = class_keys.union(map(get_class_key, other.labels))
    return bool(class_keys) and class_keys.isdisjoint(keys)


def _check_no_competing_labels(tables: list[ImageTable], base: ReaderResult) -> None:
    """Refuse to prefer the directories to a column that classifies most images differently."""
    if any(item.declares_labels for item in tables):
        return
    base_labels = {annotation.path: annotation.label for annotation in base.annotations}
    competing, image_count = [], 0
    for item in tables:
        labelled = [a for a in item.file.annotations if a.labels and base_labels.get(a.path)]
        pairs = {(get_class_key(a.label), get_class_key(base_labels[a.path])) for a in labelled}
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({name for _, name in pairs})
        has_choice = len(item.schema.label_titles) > 1 and not item.schema.is_one_hot
        if len(item.labels) > 1 and (has_choice or not is_one_to_one):
            competing.append(item)
            image_count += len(labelled)
    if image_count < sum(map(bool, base_labels.values())) / 2:
        return
    item = competing[0]
    titles = item.schema.label_titles
    parameter = "split.layout" if item.schema.is_one_hot else "split.label_column"
    value = LAYOUT if item.schema.is_one_hot else titles[0]
    raise ParameterRequiredError(
        f"{format_list([item.table.name])} may hold the labels in the column {format_list(titles)}."
        f" To use them, set {parameter} to {format_list([value])}. If the directories are the "
        f"classes, set `split.layout: {base.layout}`, or `split.label_column: none` to keep the "
        "table's split and groups",
        {parameter: value},
    )


def _check_no_unusable_table(scan: TableScan, base: ReaderResult, trusts_base: bool) -> None:
    """Refuse to fall back to directory names if a table was probably meant to give the labels."""
    errors = [] if trusts_base else list(scan.errors.values())
    classes = {annotation.label for annotation in base.annotations} - {""}
    for table in scan.other_tables:
        header = table.rows[0].cells if table.rows else []
        has_label_title = any(re.fullmatch(LABEL_KEY, get_column_key(cell)) for cell in header)
        has_row_per_image = len(table.rows) > max(len(classes) + 1, len(base.annotations) / 2)
        has_repeats = len({row.cells[-1] for row in table.rows}) <= len(table.rows) / 2
        has_label_name = has_repeats and NAMES_FILE.search(table.name)
        if has_row_per_image and (has_label_name or (len(header) > 1 and has_label_title)):
            problem = "has a label column, but no column matches the images' paths"
            errors.append(build_file_error(table.name, problem))
    lists = [item.file for item in scan.image_tables if not item.schema.columns]
    lists = [file for file in lists if not classes.intersection(re.split("[/.]", file.name))]
    listed_paths = [annotation.path for file in lists for annotation in file.annotations]
    if len(lists) > 1 and len(set(listed_paths)) == len(listed_paths) > len(base.annotations) / 2:
        problem = f"may each list one class; if so, write {MAIN_TABLE} with path and label columns"
        errors.append(build_file_error(format_list(file.name for file in lists), problem))
    if not errors:
        return
    if isinstance(errors[0], ParameterRequiredError) or len(classes) < 2:
        raise errors[0]
    raise ParameterRequiredError(
        f"{errors[0]}. If the directories are the classes, set `split.layout: {base.layout}`",
        {"split.layout": base.layout},
    )


def _replace_indices_with_class_names(
    selected: list[ImageTable], scan: TableScan, base: ReaderResult | None
) -> str:
    """Replace integer labels by the names in a table or in `base`, and return that source."""
    indices = parse_class_indices(label for item in selected for label in item.labels)
    if not indices:
        return ""
    names, source = find_class_names(set(indices.values()), scan.other_tables)
    scan.unused.pop(source, None)
    if not names and base:
        base_labels = {annotation.path: annotation.label for annotation in base.annotations}
        pairs = set()
        for item in selected:
            labelled = (entry for entry in item.file.annotations if entry.label in indices)
            pairs |= {(indices[entry.label], base_labels.get(entry.path, "")) for entry in labelled}
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({name for _, name in pairs if name})
        if is_one_to_one and len(pairs) == len(set(indices.values())):
            names, source = dict(pairs), "the directories"
    for item in selected if names else ():
        renamed = {label: names[index] for label, index in indices.items()}
        item.rename_labels(renamed | {NO_LABELS: NO_LABELS})
    return source


def _adds_nothing(annotations: list[Annotation], base: ReaderResult) -> bool:
    inherited = {annotation.path: annotation for annotation in base.annotations}
    for annotation in annotations:
        old = inherited.get(annotation.path, Annotation(annotation.path))
        adds_label = annotation.labels and not old.labels
        if adds_label or annotation.group or annotation.split not in ("", old.split):
            return False
    return agrees_with_base(annotations, base)


def _build_table_result(
    selected: list[ImageTable], base: ReaderResult, names_source: str
) -> ReaderResult:
    label_tables = [item for item in selected if item.schema.labels] or selected
    details, group_titles, unused_titles = [], [], []
    for item in selected:
        schema = item.schema
        if not item.table.encoding.startswith(("utf", "ascii")):
            details.append(f"decoded as {item.table.encoding}, which split.encoding overrides")
        if schema.labels and schema.is_one_hot:
            details.append("a column for each class")
        elif schema.labels and schema.header:
            details += [f"column {column.title}" for column in schema.labels]
        if schema.group and any(schema.group.cells):
            group_titles.append(f"column {schema.group.title}")
        used = (*schema.labels, schema.presence, schema.split, schema.group)
        unused_titles += [c.title for c in schema.columns if schema.header and c not in used]
    source = format_list(item.table.name for item in label_tables)
    if details:
        source += f" ({format_list(dict.fromkeys(details))})"
    if names_source:
        source += f", with names from {format_list([names_source])}"
    result = build_result(base, [item.file for item in selected], LAYOUT, source)
    notes = []
    if unused_titles := list(dict.fromkeys(filter(None, unused_titles))):
        advice = (
            "" if group_titles else ". If one identifies related images, set split.group_column"
        )
        notes.append(f"Columns not used: {format_list(unused_titles, 10)}{advice}")
    if any(_may_be_multilabel(item) for item in label_tables):
        notes.append("If each 0/1 column is a label, set `task: multilabel`")
    return result._replace(group_source=format_list(dict.fromkeys(group_titles)), notes=notes)


def _may_be_multilabel(item: ImageTable) -> bool:
    """Return whether the label column was guessed beside several 0/1 columns."""
    schema = item.schema
    if item.is_multilabel or schema.is_one_hot or not schema.is_label_guessed:
        return False
    return sum(column.is_boolean for column in schema.columns) > 1


def _find_uninterpreted_tables(scan: TableScan) -> list[str]:
    """Return the unused tables that have nested records, or are JSON of another kind."""
    tables = [item.table for item in scan.image_tables if item.table.name in scan.unused]
    nested = [t for t in tables if any(cell.startswith(("[", "{")) for cell in t.rows[-1].cells)]
    other_json = [t for t in scan.other_tables if t.name.lower().endswith(JSON_SUFFIXES)]
    return [table.name for table in (*nested, *other_json)]


def _strip_split_words(name: str) -> list[str]:
    return [word for word in split_words(name) if word not in SPLIT_ALIASES]
