"""`scenelab predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from scenelab.cli.arguments import ModelPath
from scenelab.errors import ScenelabError, exit_on_error
from scenelab.files import expand_user


def run_predict(
    model_path: ModelPath,
    paths: Annotated[list[Path], Argument(help="Images, or directories to search for them.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print a table for a spreadsheet.")] = False,
    top: Annotated[int, Option(min=1, help="The number of classes to list in the JSON.")] = 5,
    explain: Annotated[
        Path | None, Option(metavar="DIR", help="Write SEK's evidence images to DIR.")
    ] = None,
    sort: Annotated[
        Path | None, Option(metavar="DIR", help="Copy each image to DIR/<label>/ or DIR/unknown/.")
    ] = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Keep this table current, classifying only new images."),
    ] = None,
) -> None:
    """Classify images. Exits 1 if any can't be read."""
    from scenelab.cli.prediction.output import OutputFormat
    from scenelab.cli.prediction.run import OutputOptions, classify_paths, update_table
    from scenelab.model import Model

    output_format: OutputFormat | None = None if output else "plain"
    if as_json:
        output_format = "json"
    elif as_csv:
        output_format = "csv"
    with exit_on_error():
        if as_json and as_csv:
            raise ScenelabError("--json and --csv exclude each other; pass one of them")
        model = Model(model_path)
        paths = [expand_user(path) for path in paths]
        options = OutputOptions(
            output_format,
            top,
            evidence_directory=expand_user(explain) if explain else None,
            sort_directory=expand_user(sort) if sort else None,
        )
        if output:
            error_count = update_table(model, paths, expand_user(output), options)
        else:
            error_count = classify_paths(model, paths, options)
    raise Exit(1 if error_count else 0)
