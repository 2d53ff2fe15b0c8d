"""`scenelab train`."""

import json
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from scenelab.cli import standalone
from scenelab.cli.arguments import (
    CorrectionsOption,
    DatasetPath,
    JsonOption,
    OverridesOption,
    RecipeOption,
    ReportOption,
)
from scenelab.errors import ScenelabError, exit_on_error
from scenelab.files import expand_user


def run_train(
    dataset: DatasetPath,
    model_path: Annotated[
        Path, Option("-o", "--output", metavar="MODEL", help="Such as model.safetensors.")
    ],
    recipe: RecipeOption = "accurate",
    overrides: OverridesOption = None,
    corrections_path: CorrectionsOption = None,
    report_path: ReportOption = None,
    print_json: JsonOption = False,
) -> None:
    """Train and evaluate a model in one process, with no git or DVC."""
    from scenelab.params import parse_overrides
    from scenelab.pipeline.standalone_training import train_on_dataset
    from scenelab.pipeline.task_choice import build_dataset_params
    from scenelab.report.verdict import format_summary

    with exit_on_error(), standalone.redirect_messages(to_stderr=print_json):
        model_path = standalone.resolve_output_path(model_path, "-o")
        _check_is_replaceable(model_path)
        report_path = standalone.resolve_report_path(report_path)
        if report_path and report_path.resolve() == model_path.resolve():
            raise ScenelabError(f"-o and --report are both {model_path}; give two names")
        corrections_path = standalone.resolve_corrections_path(corrections_path)

        values = parse_overrides(overrides or ())
        root = expand_user(str(values.pop("dataset", dataset)))
        params, notes = build_dataset_params(root, recipe, values)
        if "M" in values and params.sek.embedding == "none":
            notes.append(
                f"M={params.M} has no effect, since sek.embedding=none has no cosine layer. "
                "To train one, add -S sek.embedding=learned."
            )
        for note in notes:
            print(note)
        with standalone.suggest_required_options():
            contents = train_on_dataset(params, root, model_path, report_path, corrections_path)
        print(f"\n{format_summary(contents)}\nModel: {model_path}")
        if report_path:
            print(f"Report: {report_path}")
    if print_json:
        print(json.dumps(contents.best_results.metrics, indent=2))


def _check_is_replaceable(path: Path) -> None:
    from scenelab.model import Model

    if not os.path.lexists(path):
        return
    try:
        Model(path)
    except ScenelabError as error:
        raise ScenelabError(
            f"-o replaces only a classifier, and {error}. Choose another name, or delete the file."
        ) from None
