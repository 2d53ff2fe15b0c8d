"""The gate's outcome as Markdown: a verdict for each method, notes and tables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from scenelab.errors import format_list
from scenelab.evaluation.results import EvaluationResults
from scenelab.gate.markdown import escape_markdown, format_table
from scenelab.gate.pairing import PredictionPair
from scenelab.methods.registry import METHODS
from scenelab.tasks.accuracy import index_groups
from scenelab.tasks.interface import PairedComparison

MAX_LISTED_CLASSES = 5  # For each method, in the table of the classes that changed most.
MISSING_VALUE = "n/a"


class MethodComparison(NamedTuple):
    """One method's results on both sides."""

    method: str
    base: EvaluationResults
    head: EvaluationResults
    pairs: list[PredictionPair]
    paired: PairedComparison | None  # None if the base has no test split.
    failure: str | None


def format_summary(
    base_name: str,
    head_name: str,
    comparisons: Sequence[MethodComparison],
    tolerance: float,
    extra_notes: Sequence[str] = (),
    param_table: str = "",
) -> str:
    """Return the whole of the gate's output.

    Args:
        base_name: The name of the revision or model that is compared against.
        head_name: The name of the one that is judged.
        comparisons: One for each method, and at least one.
        tolerance: The largest fall in a score that always passes, as a fraction.
        extra_notes: Paragraphs that follow the notes on the scores.
        param_table: The result of `format_param_table`, if the sides have parameters.
    """
    notes = [note for comparison in comparisons for note in _list_notes(comparison)]
    passed = all(comparison.failure is None for comparison in comparisons)
    title = f"{escape_markdown(head_name)} against {escape_markdown(base_name)}"
    sections = [
        f"## {title}: {'passed' if passed else 'failed'}",
        "\n".join(_format_verdict(comparison, tolerance) for comparison in comparisons),
        _format_score_table(comparisons),
        f"Scores are {comparisons[0].head.score_name}, and changes are in points.",
        *dict.fromkeys(notes),
        *extra_notes,
        _format_validation_table(comparisons),
        param_table,
        _format_class_table(comparisons),
    ]
    return "\n\n".join(section for section in sections if section)


def format_param_table(
    base: Mapping[str, Any], head: Mapping[str, Any], changed_keys: Sequence[str]
) -> str:
    """Return a table of the values of `changed_keys` in the parameters `base` and `head`."""
    rows = []
    for key in changed_keys:
        rows.append([escape_markdown(cell) for cell in (key, base.get(key), head.get(key))])
    return format_table(("Parameter", "Before", "After"), rows) or "No parameter changed."


def _format_verdict(comparison: MethodComparison, tolerance: float) -> str:
    paired = comparison.paired
    if comparison.failure:
        verdict = f"**fails**. {comparison.failure}"
    elif paired is None:
        subject = "the base has" if comparison.head.predictions else "both revisions have"
        verdict = f"passes, but {subject} no test split, so a regression can't be detected."
    elif paired.interval[0] < -tolerance:
        verdict = (
            "passes, but the test set is too small to tell: "
            f"a fall of up to {-100 * paired.interval[0]:.1f} points can't be ruled out."
        )
    else:
        verdict = "passes."
    return f"- {METHODS[comparison.method].title}: {verdict}"


def _list_notes(comparison: MethodComparison) -> list[str]:
    """Return paragraphs, possibly empty, on what the scores do and do not cover."""
    if comparison.paired is None:
        return [_describe_non_independent_classes(comparison), _describe_agreement(comparison)]
    return [
        _describe_test_overlap(comparison),
        _describe_label_changes(comparison),
        _describe_missing_classes(comparison),
        _describe_groups(comparison),
        _describe_non_independent_classes(comparison),
        _describe_agreement(comparison),
    ]


def _describe_test_overlap(comparison: MethodComparison) -> str:
    base, head = comparison.base.predictions, comparison.head.predictions
    base_digests = {prediction.sha256 for prediction in base}
    head_digests = {prediction.sha256 for prediction in head}
    sentences = []
    if base_digests != head_digests:
        sentences.append(
            f"The test images differ: these figures cover the {len(comparison.pairs)} in common, "
            f"of {len(base_digests)} before and {len(head_digests)} after."
        )
    if len(base_digests) < len(base) or len(head_digests) < len(head):
        sentences.append("Identical files count once.")
    return " ".join(sentences)


def _describe_label_changes(comparison: MethodComparison) -> str:
    changed_count = sum(old.label != new.label for old, new in comparison.pairs)
    if changed_count == 0:
        return ""
    return (
        f"Test labels changed for {changed_count} of {len(comparison.pairs)} images. "
        f'"Before" for {comparison.method} is scored against the new labels, so it is not the '
        f"committed score, which is {_format_percentage(comparison.base.score)}."
    )


def _describe_missing_classes(comparison: MethodComparison) -> str:
    classes = comparison.base.missing_classes & comparison.head.missing_classes
    if not classes:
        return ""
    names = escape_markdown(format_list(sorted(classes)))
    return f"Neither model has {names}, which the scores leave out."


def _describe_groups(comparison: MethodComparison) -> str:
    group_count = len(set(index_groups([new.group for _, new in comparison.pairs])))
    if group_count == len(comparison.pairs):
        return ""
    return (
        f"Groups and near-duplicates make the {len(comparison.pairs)} images {group_count} "
        "independent units, which the interval allows for."
    )


def _describe_agreement(comparison: MethodComparison) -> str:
    sentences = []
    if comparison.head.is_agreement:
        sentences.append(
            "Some test labels are a model's own, which nobody has checked, so the scores are "
            "agreement with that model: a better model may score lower."
        )
    if comparison.base.is_validation_agreement or comparison.head.is_validation_agreement:
        sentences.append("Validation on unchecked training labels is agreement with a model.")
    return " ".join(sentences)


def _describe_non_independent_classes(comparison: MethodComparison) -> str:
    classes = {
        *comparison.base.metrics.get("non_independent_classes", ()),
        *comparison.head.metrics.get("non_independent_classes", ()),
    }
    if not classes:
        return ""
    return (
        f"The test images of {escape_markdown(format_list(sorted(classes)))} share a group or a "
        "near-duplicate cluster with training images. The scores are no estimate for new images, "
        "the interval is too narrow, and validation is not checked."
    )


def _format_score_table(comparisons: Sequence[MethodComparison]) -> str:
    header = ("Method", "Before", "After", "Change", "95% interval", "Images", "Fixed", "Broken")
    rows = []
    for comparison in comparisons:
        paired = comparison.paired
        row: list[object] = [comparison.method]
        if paired is None:
            row += [MISSING_VALUE, _format_percentage(comparison.head.score)]
            row += [MISSING_VALUE] * (len(header) - len(row))
        else:
            low, high = paired.interval
            row += _format_change(paired.before, paired.after)
            row.append(f"{100 * low:+.1f} to {100 * high:+.1f}")
            row += [paired.sample_count, paired.fixed_count, paired.broken_count]
        rows.append(row)
    return format_table(header, rows)


def _format_validation_table(comparisons: Sequence[MethodComparison]) -> str:
    header = ("Method", "Validation before", "After", "Calibration error before", "After")
    rows = []
    for comparison in comparisons:
        row = [comparison.method]
        for key, format_spec in (("validation_accuracy", ".1%"), ("calibration_error", ".3f")):
            for results in (comparison.base, comparison.head):
                value = results.scores.get(key)
                row.append(MISSING_VALUE if value is None else format(value, format_spec))
        rows.append(row)
    return format_table(header, rows)


def _format_class_table(comparisons: Sequence[MethodComparison]) -> str:
    rows = []
    for comparison in comparisons:
        if comparison.paired is None:
            continue
        changed_classes = [
            (name, before, after)
            for name, before, after in comparison.paired.class_scores
            if before != after
        ]
        changed_classes.sort(key=lambda scores: -abs(scores[2] - scores[1]))
        for name, before, after in changed_classes[:MAX_LISTED_CLASSES]:
            rows.append((comparison.method, escape_markdown(name), *_format_change(before, after)))
    return format_table(("Method", "Class", "Before", "After", "Change"), rows)


def _format_change(before: float, after: float) -> tuple[str, str, str]:
    return f"{before:.1%}", f"{after:.1%}", f"{100 * (after - before):+z.1f}"


def _format_percentage(score: float | None) -> str:
    return MISSING_VALUE if score is None else f"{score:.1%}"
