"""Convert a reader's annotations to the samples of a multi-label dataset."""

from collections import Counter

from scenelab.datasets.label_sets import NO_LABELS, format_label_set, is_valid_label_name
from scenelab.datasets.labels import choose_spellings, get_class_key
from scenelab.datasets.readers.interface import Annotation, ReaderResult
from scenelab.datasets.readers.label_lists import split_label_lists
from scenelab.datasets.readers.table_files import build_file_error
from scenelab.errors import format_list


def format_label_sets(result: ReaderResult) -> tuple[list[str], list[str]]:
    """Return each annotation's `Sample.label`, and a note on any spellings that were merged.

    Raises:
        ScenelabError: An image has both `none` and a label, or a label's name is reserved.
    """
    annotations = result.annotations
    if result.uses_directory_names:
        lists = split_label_lists({item.label for item in annotations}, allow_spaces=False)
        annotations = [item._replace(labels=lists[item.label]) for item in annotations]
    counts = Counter(name for item in annotations for name in item.labels)
    for name in set().union(*(item.unlabelled for item in annotations)):
        counts[name] += 0
    training = (item for item in annotations if item.split in ("", "train"))
    training_counts = Counter(name for item in training for name in item.labels)
    spellings, notes = choose_spellings(counts, training_counts, clear_missing_values=False)
    spellings |= {name: NO_LABELS for name in counts if get_class_key(name) == NO_LABELS}
    for name in sorted(set(spellings.values()) - {NO_LABELS}):
        if not is_valid_label_name(name):
            problem = "can't be used, since `;` and a leading `?` are reserved; rename it"
            raise build_file_error(f"the label {name!r} in {result.source}", problem)
    return [_format_annotation(item, spellings) for item in annotations], notes


def _format_annotation(annotation: Annotation, spellings: dict[str, str]) -> str:
    present = {spellings[name] for name in annotation.labels if name in spellings}
    if not present:
        return ""
    if NO_LABELS in present and len(present) > 1:
        labels = format_list(sorted(present - {NO_LABELS}))
        problem = f"{annotation.path} has {labels} and also `none`, which means that no label "
        problem += "applies; remove one"
        raise build_file_error(f"{annotation.origin or 'the directories'}:", problem)
    unlabelled = {spellings[name] for name in annotation.unlabelled if name in spellings}
    return format_label_set(present - {NO_LABELS}, unlabelled - {NO_LABELS})
