"""Split the texts that list several labels, such as the cell `sea;sunset` or `desert+sea`.

A delimiter may also be part of a name, so the other texts of the same column decide.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from scenelab.datasets.label_sets import SEPARATOR, UNLABELLED_PREFIX
from scenelab.datasets.labels import normalize_case

type LabelLists = dict[str, tuple[str, ...]]
"""Maps a text to the names that it lists."""

STRONG_DELIMITER = r"[;|]"  # These are rare in names.
WEAK_DELIMITER = r"[,+]"
SPACE = r"\s"


def find_evident_lists(texts: Collection[str], has_plural_title: bool) -> LabelLists:
    """Return the `texts` that list several labels even though each should be one class.

    A text is a list if its parts also occur on their own: one part for `;` and `|`, and all of
    them for a comma, a plus sign or a space. A plural title weakens each condition by one step.
    If that finds none, all texts are lists if their parts recombine at varying positions. This
    excludes a hierarchy such as `animal|bird|crane`, and a compound name such as the grade `3+4`.
    """
    known_names = set(map(normalize_case, texts))
    lists = {}
    for text in texts:
        parts = _split_text(text, f"{STRONG_DELIMITER}|{WEAK_DELIMITER}")
        strength = bool(re.search(STRONG_DELIMITER, text)) + has_plural_title
        if len(parts) == 1 and (has_plural_title or re.fullmatch(r"[\d ]+", text)):
            parts, strength = _split_text(text, SPACE), 0
        known_count = sum(normalize_case(part) in known_names for part in parts)
        is_list = known_count >= (len(parts), 1, 0)[strength]
        if len(parts) > 1 and (is_list or SEPARATOR + UNLABELLED_PREFIX in text):
            lists[text] = parts
    if lists:
        return lists
    for delimiter in (STRONG_DELIMITER, WEAK_DELIMITER, SPACE):
        candidates = {text: _split_text(text, delimiter) for text in texts}
        has_varying_lengths = len({len(parts) for parts in candidates.values()} - {1}) > 1
        if delimiter == STRONG_DELIMITER:
            is_plausible = len(candidates) >= _count_names(candidates)
        elif delimiter == SPACE and _are_index_lists(texts):
            is_plausible = has_plural_title or has_varying_lengths
        else:
            is_plausible = has_varying_lengths and len(candidates) > _count_names(candidates)
            is_plausible &= has_plural_title or delimiter != SPACE
        if is_plausible and _has_varying_positions(candidates):
            return candidates
    return {}


def split_label_lists(
    texts: Collection[str], has_plural_title: bool = False, *, allow_spaces: bool = True
) -> LabelLists:
    """Split each of `texts`, in a dataset that is known to be multi-label.

    `;` and `|` always delimit. Without them, commas or plus signs do if the title is plural or a
    part recurs. Without those either, spaces do if the words recombine. In any other case, a text
    is split only if each part also occurs on its own.

    Args:
        texts: The distinct cells of a column, or the names of directories.
        has_plural_title: Whether the column has a title such as `labels`.
        allow_spaces: Whether a space may delimit.
    """
    lists = {text: _split_text(text, STRONG_DELIMITER) for text in texts}
    if any(re.search(STRONG_DELIMITER, text) for text in texts):
        return _split_into_known_names(lists, WEAK_DELIMITER)

    for delimiter in (",", r"\+"):
        candidates = {text: _split_text(text, delimiter) for text in texts}
        counts = Counter(normalize_case(part) for parts in candidates.values() for part in parts)
        parts = {part for parts in candidates.values() if len(parts) > 1 for part in parts}
        if any(has_plural_title or counts[normalize_case(part)] > 1 for part in parts):
            return {
                text: parts if len(parts) > 1 else (text,) for text, parts in candidates.items()
            }
    if not allow_spaces:
        return lists

    candidates = {text: _split_text(text, SPACE) for text in texts}
    joins_words_by_underscores = has_plural_title and any("_" in text for text in texts)
    has_more_lists = len(candidates) > _count_names(candidates)
    is_recombined = has_more_lists and _has_varying_positions(candidates)
    if _are_index_lists(texts) or joins_words_by_underscores or is_recombined:
        return candidates
    return _split_into_known_names(lists, SPACE)


def _split_text(text: str, delimiter: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, re.split(delimiter, text)))))


def _split_into_known_names(lists: LabelLists, delimiter: str) -> LabelLists:
    """Split each name in `lists` further, if all of its parts are names in `lists` too."""
    names = {name for parts in lists.values() for name in parts}
    known_names = set(map(normalize_case, names))
    replacements = {}
    for name in names:
        parts = _split_text(name, delimiter)
        if len(parts) > 1 and known_names.issuperset(map(normalize_case, parts)):
            replacements[name] = parts
    if not replacements:
        return lists
    return {
        text: tuple(part for name in parts for part in replacements.get(name, (name,)))
        for text, parts in lists.items()
    }


def _are_index_lists(texts: Collection[str]) -> bool:
    return all(re.fullmatch(r"[\d\s]+|none", text.lower()) for text in texts)


def _count_names(lists: LabelLists) -> int:
    return len({normalize_case(name) for parts in lists.values() for name in parts})


def _has_varying_positions(lists: LabelLists) -> bool:
    positions = defaultdict(set)
    for parts in lists.values():
        for position, name in enumerate(parts):
            positions[name].add(position)
    return any(len(name_positions) > 1 for name_positions in positions.values())
