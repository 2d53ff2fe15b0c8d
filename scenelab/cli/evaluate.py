"""`scenelab evaluate`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from scenelab.cli import standalone
from scenelab.cli.arguments import (
    CorrectionsOption,
    DatasetPath,
    JsonOption,
    ModelPath,
    ReportOption,
    ToleranceOption,
)
from scenelab.errors import ParameterRequiredError, ScenelabError, exit_on_error, format_list
from scenelab.files import expand_user

if TYPE_CHECKING:
    from scenelab.params import Params


def run_evaluate(
    model_path: ModelPath,
    dataset: DatasetPath,
    baseline_path: Annotated[
        Path | None,
        Option(
            "--baseline",
            metavar="MODEL",
            help="Compare with this model. Exits 1 on a regression, and 2 if it can't compare.",
        ),
    ] = None,
    tolerance: ToleranceOption = 1.0,
    overrides: Annotated[
        list[str] | None,
        Option("-S", "--set-param", metavar="KEY=VALUE", help="Set a `split` parameter."),
    ] = None,
    corrections_path: CorrectionsOption = None,
    report_path: ReportOption = None,
    print_json: JsonOption = False,
) -> None:
    """Score a stored model on a dataset's test split or, without one, on all its images."""
    from scenelab.model import Model
    from scenelab.pipeline.standalone_evaluation import evaluate_on_dataset
    from scenelab.report.verdict import format_summary

    is_regression = False
    with (
        exit_on_error(status=2 if baseline_path else 1),
        standalone.redirect_messages(to_stderr=print_json),
        standalone.suggest_required_options(),
    ):
        model = Model(model_path)
        try:
            contents, baseline_results = evaluate_on_dataset(
                model,
                expand_user(dataset),
                _build_split_params(overrides or ()),
                baseline=Model(baseline_path) if baseline_path else None,
                report_path=standalone.resolve_report_path(report_path),
                corrections_path=standalone.resolve_corrections_path(corrections_path),
            )
        except ParameterRequiredError as error:
            if "task" not in error.settings:
                raise
            raise ScenelabError(
                f"{error}\n{model_path} has task={model.task}, so it can't be scored on these "
                "labels; train a model for them with `scenelab train`"
            ) from None
        print(f"\n{format_summary(contents)}")
        if report_path:
            print(f"Report: {report_path}")
        if baseline_results:
            from scenelab.gate.compare import compare_results

            if baseline_results.score is None and contents.best_results.score is None:
                raise ScenelabError(
                    f"no image has a class of {model_path} or of --baseline {baseline_path}, so "
                    "they can't be compared; use a dataset with their class names"
                )
            names = str(baseline_path), str(model_path)
            comparison = compare_results(
                baseline_results, contents.best_results, *names, model.method, tolerance / 100
            )
            print(f"\n{comparison.markdown}")
            is_regression = not comparison.passed
    if print_json:
        print(json.dumps(contents.best_results.metrics, indent=2))
    raise Exit(1 if is_regression else 0)


def _build_split_params(overrides: Sequence[str]) -> "Params":
    from scenelab.params import parse_overrides
    from scenelab.recipes import build_params

    values = parse_overrides(overrides)
    if fixed_names := [name for name in values if name != "seed" and not name.startswith("split.")]:
        raise ScenelabError(
            f"-S {format_list(fixed_names)} has no effect on a trained model; "
            "`evaluate` takes only `seed` and the `split` parameters, such as split.label_column"
        )
    return build_params(values=values)
