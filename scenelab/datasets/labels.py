"""Compare class names, and recognise values that are not labels."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache

from scenelab.datasets.manifest import Sample
from scenelab.errors import ScenelabError, escape_control_characters, format_list

# What spreadsheets, pandas, R and databases write for a missing value.
MISSING_VALUE = re.compile(
    r"nan|#?n/a|<na>|null|\\n|#(value|ref|div/0|num|null)!|#name\?|#nv|[-?]?"
)
# The class keys under which Roboflow and CVAT export images that have no label.
UNLABELLED_KEYS = {"unlabelled", "unlabeled", "no label", "nolabel"}


def normalize_case(text: str) -> str:
    """Case-fold `text`, collapse its whitespace and convert it to Unicode NFKC."""
    return unicodedata.normalize("NFKC", " ".join(text.split())).casefold()


@lru_cache(65536)
def get_class_key(label: str) -> str:
    """Return a key that is equal for the spellings of one class.

    Spellings may differ in letter case, Unicode composition, and whitespace or underscores
    between words (`Living room`, `living_room`). An integer may end in `.0`.
    """
    visible_text = re.sub(r"[\0\u200b\ufeff]", "", label)
    key = unicodedata.normalize("NFC", " ".join(visible_text.replace("_", " ").split())).lower()
    if re.fullmatch(r"-?\d+\.0", key):
        return key.removesuffix(".0")
    return key or label


def find_missing_values(values: Collection[str]) -> set[str]:
    """Return the values of a table column that mark a missing value, such as `NaN` or `#N/A`."""
    missing = {value for value in values if MISSING_VALUE.fullmatch(normalize_case(value))}
    is_code_column = all(len(value) <= 2 for value in values)  # Beside EU and SA, NA is a code.
    return missing if is_code_column else missing | {"NA"}


def canonicalize_labels(
    samples: Sequence[Sample], *, clear_missing_values: bool = True
) -> tuple[list[Sample], list[str]]:
    """Give each class the spelling that is most frequent in its training samples.

    Args:
        samples: The samples, in any split. The label `unlabelled` is cleared.
        clear_missing_values: Whether to clear labels such as `NaN` too.

    Returns:
        The relabelled samples, and a note that lists the merged spellings if there are any.
    """
    counts = Counter(sample.label for sample in samples)
    training_counts = Counter(sample.label for sample in samples if sample.split in ("", "train"))
    canonical_names, notes = choose_spellings(counts, training_counts, clear_missing_values)
    if all(canonical_names.get(label, "") == label for label in counts):
        return list(samples), notes
    return [
        sample._replace(label=canonical_names.get(sample.label, "")) for sample in samples
    ], notes


def choose_spellings(
    counts: Counter[str], training_counts: Counter[str], clear_missing_values: bool
) -> tuple[dict[str, str], list[str]]:
    """Map each name in `counts` to its class's spelling, and omit the names that mean no label.

    The other arguments and the note are those of `canonicalize_labels`.
    """
    cleared = find_missing_values(counts) if clear_missing_values else {""}
    spellings = defaultdict(list)
    for label in counts.keys() - cleared:
        spellings[get_class_key(label)].append(label)
    if spellings.keys().isdisjoint({"labelled", "labeled"}):  # Otherwise both are real classes.
        for key in UNLABELLED_KEYS:
            spellings.pop(key, None)

    def rank_spelling(label: str) -> tuple[bool, int, int, int, str]:
        return label.endswith(".0"), -training_counts[label], -counts[label], len(label), label

    canonical_names: dict[str, str] = {}
    merges = []
    for labels in spellings.values():
        name = unicodedata.normalize("NFC", min(labels, key=rank_spelling).strip())
        canonical_names |= dict.fromkeys(labels, name)
        if len(labels) > 1:
            merges.append(" = ".join(map(repr, sorted(labels))))
    notes = [f"Taken as one class: {format_list(sorted(merges))}"] if merges else []
    return canonical_names, notes


def find_classes_without_samples(described: Iterable[str], labels: Collection[str]) -> list[str]:
    """Return the sorted names in `described`, the `classes` parameter, that aren't in `labels`.

    Raises:
        ScenelabError: Such a name is probably a typo for one of `labels`.
    """
    described = set(described)
    names = sorted(described - set(labels))
    for name in names:
        for label in sorted(labels):
            # Two similar names that are both listed, such as `house` and `horse`, are intended.
            max_distance = 0 if label in described else get_max_typo_distance(name, label)
            distance = compute_edit_distance(name, label)
            if distance <= max_distance:
                raise ScenelabError(
                    f"`classes` in params.yaml has {escape_control_characters(name)}, which has no "
                    f"images and looks like the class {escape_control_characters(label)} (edit "
                    f"distance {distance}). Spell it as the dataset does; or, if they are "
                    "different classes, list both."
                )
    return names


def compute_edit_distance(name: str, label: str) -> int:
    """Count the characters inserted, deleted, replaced or transposed, ignoring word separators."""
    name, label = (re.sub("[- ]", "", get_class_key(text)) for text in (name, label))
    matching_blocks = SequenceMatcher(None, name, label).get_matching_blocks()
    return max(len(name), len(label)) - sum(block.size for block in matching_blocks)


def get_max_typo_distance(name: str, label: str) -> int:
    """Return the largest edit distance at which `name` counts as a typo for `label`."""
    length = max(len(name), len(label))
    if length <= 3 or re.findall(r"\d", name) != re.findall(r"\d", label):
        return 0
    return 1 if length <= 9 else 2
