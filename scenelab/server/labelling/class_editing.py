"""Turn the commands that add, rename, merge and remove classes into edits."""

import unicodedata
from collections.abc import Callable, Iterable

from scenelab.datasets.label_sets import (
    MULTILABEL,
    LabelSet,
    format_label_set,
    is_valid_label_name,
)
from scenelab.datasets.labels import UNLABELLED_KEYS, find_missing_values, get_class_key
from scenelab.datasets.readers.formats.table.reader import MAIN_TABLE
from scenelab.datasets.readers.label_lists import (
    LabelLists,
    find_evident_lists,
    split_label_lists,
)
from scenelab.errors import CONTROL_CHARACTER, ScenelabError, format_list
from scenelab.params import TaskName
from scenelab.server.labelling.label_store import LabelStore
from scenelab.server.labelling.messages import Change, ClassCommand, Edit, Setup, SetupChange

MAX_NAME_LENGTH = 200


def plan_class_edit(store: LabelStore, command: ClassCommand) -> Edit:
    """Return the edit that carries out `command` on the store's current labels.

    Raises:
        ScenelabError: If a name is invalid, or the command would lose or overwrite labels.
    """
    if command.action == "add":
        return _plan_addition(store, command.names)
    if command.action == "set_task":
        return _plan_task_change(store, command.task)
    if command.name not in store.setup.classes:
        raise ScenelabError(f"there is no class named {command.name!r}; reload the page")
    if command.action == "rename":
        return _plan_renaming(store, command.name, command.new_name)
    return _plan_removal(store, command.name)


def parse_class_name(text: str) -> str:
    """Return `text` with its white space and Unicode composition normalized.

    Raises:
        ScenelabError: If labels.csv would be read back with another class, or with none.
    """
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ScenelabError(f"a class name must have 1 to {MAX_NAME_LENGTH} characters")
    is_missing_value = name in find_missing_values({name, "a longer name"})
    if is_missing_value or get_class_key(name) in {*UNLABELLED_KEYS, "none"}:
        raise ScenelabError(f"{name!r} means no label in {MAIN_TABLE}; choose a name such as other")
    has_syntax = not is_valid_label_name(name) or "|" in name or name.startswith(("[", "{"))
    if has_syntax or CONTROL_CHARACTER.search(name) or _has_surrogates(name):
        raise ScenelabError(
            f"the class name {name!r} must not contain ; or | or a control character, nor start "
            "with ?, [ or {"
        )
    return name


def _has_surrogates(text: str) -> bool:
    return any(unicodedata.category(character) == "Cs" for character in text)


def _plan_addition(store: LabelStore, texts: Iterable[str]) -> Edit:
    classes = {get_class_key(name): name for name in store.setup.classes}
    for name in map(parse_class_name, texts):
        classes.setdefault(get_class_key(name), name)
    new_names = tuple(classes.values())[len(store.setup.classes) :]
    changes = []
    if store.setup.task == MULTILABEL:  # Nobody has looked for the new labels in these images.
        changes = _list_changes(
            store, lambda old: LabelSet(old.present, old.unlabelled + new_names)
        )
    editable_changes = [change for change in changes if not store.is_locked(change.path)]
    return _build_edit(store, editable_changes, classes.values())


def _plan_renaming(store: LabelStore, name: str, text: str) -> Edit:
    new_name = parse_class_name(text)
    other_names = {get_class_key(other): other for other in store.setup.classes if other != name}
    if merged_name := other_names.get(get_class_key(new_name)):
        new_name, classes = merged_name, list(other_names.values())
    else:
        classes = [new_name if other == name else other for other in store.setup.classes]

    def rename_labels(old: LabelSet) -> LabelSet:
        return LabelSet(*(tuple(new_name if n == name else n for n in names) for names in old))

    changes = _list_changes(store, rename_labels)
    _require_editable(store, changes, name)
    return _build_edit(store, changes, classes)


def _plan_removal(store: LabelStore, name: str) -> Edit:
    if image_count := store.count_labels()[name]:
        raise ScenelabError(
            f"the class {name!r} has {image_count} images; relabel them, or merge it into another"
        )
    changes = _list_changes(
        store, lambda old: LabelSet(old.present, tuple(set(old.unlabelled) - {name}))
    )
    _require_editable(store, changes, name)
    return _build_edit(store, changes, (other for other in store.setup.classes if other != name))


def _plan_task_change(store: LabelStore, task: TaskName) -> Edit:
    paths = [p for p, entry in store.labels.items() if len(entry.labels) != 1 or entry.unlabelled]
    if task != MULTILABEL and paths:
        raise ScenelabError(f"these images must first have exactly one label: {format_list(paths)}")
    return _build_edit(store, [], store.setup.classes, task)


def _list_changes(store: LabelStore, convert: Callable[[LabelSet], LabelSet]) -> list[Change]:
    changes = []
    for path, entry in store.labels.items():
        before = store.get_annotation(path)
        label = format_label_set(*convert(LabelSet(entry.labels, entry.unlabelled)))
        if label != before.label:
            after = before.model_copy(update={"label": label})
            changes.append(Change(path=path, before=before, after=after))
    return changes


def _require_editable(store: LabelStore, changes: Iterable[Change], name: str) -> None:
    if paths := [change.path for change in changes if store.is_locked(change.path)]:
        raise ScenelabError(
            f"the class {name!r} is in rows that this page didn't write, and won't change: "
            f"{format_list(paths, 3)}. Edit those in {MAIN_TABLE} first."
        )


def _build_edit(
    store: LabelStore, changes: list[Change], classes: Iterable[str], task: TaskName | None = None
) -> Edit:
    setup = Setup(task=task or store.setup.task, classes=tuple(classes))
    earlier_lists = _find_list_like_names(store.setup)
    for name, parts in _find_list_like_names(setup).items():
        if name not in earlier_lists:
            raise ScenelabError(
                f"{MAIN_TABLE} would read the class {name!r} as the labels {format_list(parts)}; "
                f"name it {'_'.join(parts).replace(' ', '_')!r} instead"
            )
    setup_change = SetupChange(before=store.setup, after=setup) if setup != store.setup else None
    return Edit(changes=changes, setup_change=setup_change)


def _find_list_like_names(setup: Setup) -> LabelLists:
    """Return the classes that reading splits, such as `cat+dog` beside `cat` and `dog`."""
    if setup.task == MULTILABEL:
        lists = split_label_lists(setup.classes)
    else:
        lists = find_evident_lists(setup.classes, has_plural_title=False)
    return {name: parts for name, parts in lists.items() if len(parts) > 1}
