"""The lines that `predict` prints on stderr when it ends."""

from collections import Counter
from collections.abc import Mapping

from scenelab.cli.prediction.table import PredictionTable
from scenelab.errors import escape_control_characters, format_list


def format_decision_counts(counts: Counter[str]) -> str:
    """Return the number of images with each decision, as a sentence."""
    return (
        f"{counts['accept']} accepted, {counts['review']} to review, {counts['unknown']} unknown."
    )


def format_table_summary(
    table: PredictionTable,
    new_counts: Counter[str],
    removed_count: int,
    expected_shares: Mapping[str, float] | None,
) -> list[str]:
    """Return the lines that describe an update of `table`.

    Args:
        table: The table, after `write_rows`.
        new_counts: The decisions of the images that this run classified.
        removed_count: The number of images that are no longer among the inputs.
        expected_shares: The shares that validation expected, or None if the model has none.
    """
    changes = f"{new_counts.total()} new or changed"
    if removed_count:
        changes += f", {removed_count} removed"
    lines = [
        escape_control_characters(f"{table.path} has {table.decision_counts.total()} rows")
        + f" ({changes}): {format_decision_counts(table.decision_counts)}"
    ]
    if new_counts and new_counts != table.decision_counts:
        lines.append(f"New images: {_format_shares(_compute_shares(new_counts))}.")
    if table.decision_counts:
        lines.append(f"All rows: {_format_shares(_compute_shares(table.decision_counts))}.")
        if expected_shares:
            lines.append(f"Expected from validation: {_format_shares(expected_shares)}.")
        else:
            lines.append("The model stores no expected shares from validation.")
    if table.unreadable_count:
        paths = format_list(table.unreadable_paths)
        if omitted_count := table.unreadable_count - len(table.unreadable_paths):
            paths += f" and {omitted_count} more"
        lines.append(f"Unreadable, so without a row: {paths}.")
    return lines


def _compute_shares(counts: Counter[str]) -> dict[str, float]:
    return {decision: counts[decision] / counts.total() for decision in ("accept", "unknown")}


def _format_shares(shares: Mapping[str, float]) -> str:
    return f"{shares['accept']:.1%} accepted, {shares['unknown']:.1%} unknown"
