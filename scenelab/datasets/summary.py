"""Format the lines of the dataset summary that `init` and `prepare` print."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

from scenelab.datasets.duplicates import leaks
from scenelab.datasets.duplicates.label_copies import MERGED_COPY_REASON
from scenelab.datasets.label_sets import (
    MULTILABEL,
    NO_LABELS,
    get_strata,
    list_label_names,
    parse_label_set,
)
from scenelab.datasets.manifest import Correction, DuplicatePair, Sample, SkippedFile
from scenelab.datasets.splits import count_strata
from scenelab.errors import escape_control_characters, format_list

MIN_TEST_COUNT = 10  # With fewer test samples, one error costs a class over ten points.
MAX_LISTED_CLASSES = 100  # In the line of class counts.
MAX_WARNED_CLASSES = 12  # In a warning.
MAX_LISTED_REASONS = 10
MIN_REPORTED_CLUSTER_SIZE = 20
# These skip reasons end with another file's path, so they are grouped by their prefix.
HEADING_BY_REASON_PREFIX = {
    leaks.IDENTICAL_TO_TEST_REASON: "same bytes as a test image",
    leaks.NEAR_DUPLICATE_OF_TEST_REASON: "a near-duplicate of a test image",
    leaks.CONFLICTING_LABEL_REASON: "identical files under two labels",
    MERGED_COPY_REASON: "copies for another label, merged with the first copy",
}


def format_skip_reasons(skipped: Iterable[SkippedFile]) -> list[str]:
    """Return one line for each distinct reason, with example paths, most frequent first."""
    paths_by_heading = defaultdict(list)
    for path, reason in sorted(skipped):
        paths_by_heading[_get_heading(reason)].append(path)
    ranked = sorted(paths_by_heading.items(), key=lambda item: -len(item[1]))
    return [
        f"{format_list(paths, 2)}: {escape_control_characters(heading)}"
        for heading, paths in ranked
    ]


def format_skipped_section(skipped: Iterable[SkippedFile]) -> list[str]:
    """Return the "Skipped:" section, or no lines if nothing was skipped."""
    reasons = format_skip_reasons(skipped)
    if not reasons:
        return []
    lines = ["Skipped:", *(f"  {reason}" for reason in reasons[:MAX_LISTED_REASONS])]
    if len(reasons) > MAX_LISTED_REASONS:
        lines.append(f"  and {len(reasons) - MAX_LISTED_REASONS} more causes")
    return lines


def format_class_total(samples: Sequence[Sample], task: str) -> str:
    """Return the end of a sentence about images: "in 3 classes" or "with 3 labels"."""
    count = len(list_label_names((sample.label for sample in samples), task))
    if task == MULTILABEL:
        return f"with {count} {'label' if count == 1 else 'labels'}"
    return f"in {count} {'class' if count == 1 else 'classes'}"


def format_class_counts(samples: Sequence[Sample], task: str) -> list[str]:
    """Return each class's sample count and, in a multi-label task, how the labels combine."""
    counts = count_strata(samples, task)
    if task != MULTILABEL:
        return [_format_counts("Classes", counts)]
    none_count = counts.pop(NO_LABELS, 0)
    several_count = sum(len(get_strata(sample.label, task)) > 1 for sample in samples)
    lines = [
        _format_counts("Labels", counts),
        f"Images with several labels: {several_count}; with none: {none_count}",
    ]
    if unlabelled_counts := _count_unlabelled(samples):
        heading = "Not labelled, so left out of that label's loss and metrics"
        lines.append(_format_counts(heading, unlabelled_counts))
    return lines


def format_labels_without_negatives(samples: Sequence[Sample], task: str) -> list[str]:
    """Return a line on the labels that no training sample is known to lack, if there are any."""
    if task != MULTILABEL:
        return []
    training = [sample for sample in samples if sample.split == "train"]
    counts = count_strata(training, task) + _count_unlabelled(training)
    names = sorted(name for name, count in counts.items() if count == len(training))
    if not names:
        return []
    return [f"No training image is known to lack: {format_list(names, MAX_WARNED_CLASSES)}"]


def format_unchecked_note(samples: Sequence[Sample], unchecked_paths: Collection[str]) -> list[str]:
    """Return a line on the labels that a model gave and no person checked, if there are any."""
    if not unchecked_paths:
        return []
    counts = Counter(sample.split for sample in samples if sample.path in unchecked_paths)
    note = (
        f"Unchecked: a model gave {counts['train']} training and {counts['test']} test labels, and "
        "nobody has moved or confirmed them. A score on those is agreement, not accuracy. After "
        "checking sorted images, run `scenelab confirm`; in a table, clear their `decision` cells."
    )
    return [textwrap.fill(note, 100, subsequent_indent="  ")]


def format_group_count(samples: Sequence[Sample], source: str) -> list[str]:
    """Return a line with the number of groups and their `source`, or no lines if there are none."""
    groups = [sample.group for sample in samples if sample.group]
    if not groups:
        return []
    group_count = len(set(groups))
    line = f"{len(groups)} images are in {group_count} {'group' if group_count == 1 else 'groups'}"
    if source:
        line += f" ({escape_control_characters(source)})"
    if ungrouped_count := len(samples) - len(groups):
        line += f", and {ungrouped_count} in none"
    return [line]


def format_split_warnings(
    samples: Sequence[Sample], non_independent_classes: Sequence[str], task: str
) -> list[str]:
    """Return a line for each way in which the test split limits the scores.

    Args:
        samples: Every row of the manifest, with its group.
        non_independent_classes: The result of `manifest.find_non_independent_classes`.
        task: The `task` parameter.
    """
    test_counts = count_strata((sample for sample in samples if sample.split == "test"), task)
    labels = set(list_label_names((sample.label for sample in samples), task))
    if not test_counts:
        return [_format_missing_test_split(len(samples), len(labels))]

    lines = []
    if untested := sorted(labels - test_counts.keys()):
        lines.append(
            f"No test image, so no score, for: {format_list(untested, MAX_WARNED_CLASSES)}"
        )
    undersized = [
        f"{label} ({count})"
        for label, count in sorted(test_counts.items())
        if count < MIN_TEST_COUNT and label in labels
    ]
    if undersized:
        names = format_list(undersized, MAX_WARNED_CLASSES)
        lines.append(f"Too few test images for a reliable score: {names}")
    training_groups = {sample.group for sample in samples if sample.split == "train"}
    test_groups = {sample.group for sample in samples if sample.split == "test"}
    if divided := sorted((training_groups & test_groups) - {""}):
        lines.append(f"Your split divides groups, which inflates scores: {format_list(divided)}")
    if non_independent_classes:
        names = format_list(non_independent_classes, MAX_WARNED_CLASSES)
        lines.append(
            "The test images are not independent of the training images, so the score is no "
            f"estimate for new images, for: {names}"
        )
    return lines


def format_duplicate_notes(
    pairs: Sequence[DuplicatePair], task: str, in_project: bool
) -> list[str]:
    """Return the number of duplicate pairs, and examples whose labels conflict."""
    lines = []
    if pairs:
        source = "in data/copies.csv" if in_project else "which `scenelab duplicates` lists"
        lines.append(f"Pairs of duplicates or near-duplicates, {source}: {len(pairs)}")
    conflicts = [f"{pair.path} and {pair.other}" for pair in pairs if pair.finding == "conflict"]
    if conflicts:
        heading = "One image under two labels"
        if task == MULTILABEL:
            heading = "One image with two different sets of labels"
        lines.append(f"{heading}: {format_list(conflicts, 3)}")
    return lines


def format_cluster_notes(samples: Sequence[Sample], clusters: leaks.Clusters) -> list[str]:
    """Return a line on large clusters that stay whole, and one on clusters that are divided."""
    cluster_sizes = Counter(clusters.all_ids.values())
    whole_paths, divided_paths = [], []
    for sample in samples:
        cluster_id = clusters.all_ids.get(sample.sha256, "")
        if cluster_id and sample.sha256 not in clusters.indivisible_ids:
            divided_paths.append(sample.path)
        elif cluster_sizes[cluster_id] >= MIN_REPORTED_CLUSTER_SIZE:
            whole_paths.append(sample.path)

    lines = []
    if whole_paths:
        lines.append(
            f"{len(whole_paths)} images form large near-duplicate clusters, as from a fixed "
            f"camera, and each stays on one side of the split: {format_list(whole_paths, 2)}"
        )
    if divided_paths:
        lines.append(
            f"{len(divided_paths)} images are near-duplicates, as from a fixed camera, and too "
            f"many to keep on one side of the split: {format_list(divided_paths, 2)}. Scores hold "
            "only for that view. Give frames that were taken close together the same group in a "
            "label table."
        )
    return lines


def format_correction_notes(corrections: Sequence[Correction]) -> list[str]:
    """Return a line that counts the relabelled and the excluded samples of each split."""
    if not corrections:
        return []
    relabelled = Counter(correction.split for correction in corrections if correction.label)
    excluded = Counter(correction.split for correction in corrections if not correction.label)
    note = (
        f"corrections.csv changed {relabelled['train']} training and {relabelled['test']} test "
        f"labels, and left out {excluded['train']} training and {excluded['test']} test images"
    )
    if relabelled["test"] or excluded["test"]:
        note += ". Following a model's own suggestions for test images inflates its score."
    return [note]


def _format_counts(heading: str, counts: Counter[str]) -> str:
    entries = (f"{label} ({count})" for label, count in sorted(counts.items()))
    text = f"{heading}: {format_list(entries, MAX_LISTED_CLASSES)}"
    return textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)


def _count_unlabelled(samples: Iterable[Sample]) -> Counter[str]:
    return Counter(chain.from_iterable(parse_label_set(s.label).unlabelled for s in samples))


def _get_heading(reason: str) -> str:
    for prefix, heading in HEADING_BY_REASON_PREFIX.items():
        if reason.startswith(prefix):
            return heading
    return reason


def _format_missing_test_split(sample_count: int, class_count: int) -> str:
    if sample_count == class_count:
        return (
            "No test split, so no score: each class has one image, which is used for training. "
            "Add a second image to a class to test it."
        )
    return (
        "No test split, so no score: every image is used for training. A class needs two images "
        "that are neither near-duplicates nor in one group to be tested. If distinct images were "
        "taken for near-duplicates, set split.near_copies to false."
    )
