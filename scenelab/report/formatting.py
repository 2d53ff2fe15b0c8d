"""Format numbers for the verdict and the page."""


def format_percent(fraction: float | None) -> str:
    """Format a fraction as `12.3%`, or None as `n/a`."""
    return "n/a" if fraction is None else f"{fraction:.1%}"


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun: `1 file`, `1,200 files`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
