"""`scenelab compare`."""

from typing import Annotated

from typer import Argument, Exit, Option

from scenelab.cli.arguments import MethodName
from scenelab.errors import exit_on_error


def run_compare(
    base: Annotated[str, Argument(help="A git revision or DVC experiment.")],
    head: Annotated[str, Argument(help="A second revision, or the workspace.")] = "workspace",
    tolerance: Annotated[
        float, Option(min=0, max=100, help="The allowed drop, in percentage points.")
    ] = 1.0,
    min_accuracy: Annotated[
        float, Option(min=0, max=100, help="The minimum test score: 0.9 or 90.")
    ] = 0.0,
    method: Annotated[MethodName | None, Option(help="Compare only this method.")] = None,
) -> None:
    """Compare two revisions' results. Exits 1 on a regression, and 2 if it can't compare."""
    from scenelab.gate.compare import compare_revisions
    from scenelab.gate.revisions import Revision, find_project_root

    if min_accuracy > 1:  # A percentage.
        min_accuracy /= 100
    with exit_on_error(status=2):
        root = find_project_root()
        comparison = compare_revisions(
            Revision(root, base), Revision(root, head), method, tolerance / 100, min_accuracy
        )
    print(comparison.markdown)
    raise Exit(0 if comparison.passed else 1)
