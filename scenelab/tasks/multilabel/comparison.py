"""Compare two multi-label models on the same test samples, for the gate."""

from collections.abc import Collection, Sequence

import numpy as np

from scenelab.datasets.label_sets import parse_label_set
from scenelab.errors import ScenelabError
from scenelab.tasks.interface import PairedComparison, SamplePrediction
from scenelab.tasks.multilabel.encoding import PRESENT, encode_label_sets, find_exact_matches
from scenelab.tasks.multilabel.intervals import compute_change_interval
from scenelab.tasks.multilabel.ranking import compute_average_precisions


def compare_label_sets(
    pairs: Sequence[tuple[SamplePrediction, SamplePrediction]], current_labels: Collection[str]
) -> PairedComparison:
    """Implement `interface.Task.compare_predictions`, on the older model's labels.

    A label that only the newer model has is left out, since its gain would hide a regression in
    the others. A label that it has lost scores as chance. `fixed_count` and `broken_count` are of
    samples whose whole label set became right or wrong.

    Raises:
        ScenelabError: No label of the older model is on any of the samples.
    """
    older, newer = zip(*pairs, strict=True)
    old_names = list(older[0].probabilities)
    new_names = _follow_renamed_labels(old_names, older, newer, current_labels)
    labels = encode_label_sets([prediction.label for prediction in newer], new_names)
    before = compute_average_precisions(_read_probabilities(older, old_names), labels)
    after = compute_average_precisions(_read_probabilities(newer, new_names), labels)
    if before.mean is None or after.mean is None:
        raise ScenelabError(
            "the older model has none of the test images' labels, or is not a multi-label model, "
            "so nothing can be compared; use a baseline with the same task and labels"
        )

    correct_before, correct_after = (
        find_exact_matches(encode_label_sets([p.predicted for p in side], names) == PRESENT, labels)
        for side, names in ((older, old_names), (newer, new_names))
    )
    scores = zip(new_names, before.values.tolist(), after.values.tolist(), strict=True)
    return PairedComparison(
        before=before.mean,
        after=after.mean,
        change=round(after.mean - before.mean, 12),
        interval=compute_change_interval(before, after, labels, [p.group for p in newer]),
        sample_count=len(pairs),
        fixed_count=int((correct_after & ~correct_before).sum()),
        broken_count=int((correct_before & ~correct_after).sum()),
        class_scores=[score for score in scores if not np.isnan(score[1])],
    )


def _read_probabilities(predictions: Sequence[SamplePrediction], names: list[str]) -> np.ndarray:
    return np.array([[p.probabilities.get(name, 0.0) for name in names] for p in predictions])


def _follow_renamed_labels(
    old_names: list[str],
    older: Sequence[SamplePrediction],
    newer: Sequence[SamplePrediction],
    current_labels: Collection[str],
) -> list[str]:
    """Return the current name of each of `old_names`.

    A label that no longer exists was renamed if a new one is on most of the same samples.
    """
    current_names = {name for text in current_labels for name in parse_label_set(text).present}
    added_names = sorted(current_names.difference(old_names))
    was_present = encode_label_sets([p.label for p in older], old_names) == PRESENT
    is_present = encode_label_sets([p.label for p in newer], added_names) == PRESENT
    new_names = list(old_names)
    for index, name in enumerate(old_names):
        if name in current_names or not added_names:
            continue
        column = was_present[:, index, None]
        overlaps = (column & is_present).sum(0) / (column | is_present).sum(0).clip(1)
        if overlaps.max() > 0.5 and added_names[overlaps.argmax()] not in new_names:
            new_names[index] = added_names[overlaps.argmax()]
    return new_names
