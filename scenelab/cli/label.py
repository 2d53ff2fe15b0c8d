"""`scenelab label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from scenelab.cli.arguments import TextRecipeName
from scenelab.errors import exit_on_error
from scenelab.files import expand_user


def run_label(
    directory: Annotated[
        Path, Argument(metavar="DIR", help="Images to label, or a project to review.")
    ],
    class_names: Annotated[
        list[str] | None,
        Option("--class", metavar="NAME", help="A class, in plain words. Repeatable."),
    ] = None,
    is_multilabel: Annotated[
        bool, Option("--multi-label", help="Allow several labels on an image.")
    ] = False,
    port: Annotated[int, Option(min=0, max=65535, help="0 selects a free port.")] = 8001,
    recipe: Annotated[
        TextRecipeName | None,
        Option(
            "--recipe",
            case_sensitive=False,
            help="The recipe whose encoders to use, outside a project.",
            show_default="accurate",
        ),
    ] = None,
) -> None:
    """Label images on a local web page, which writes DIR/labels.csv."""
    from scenelab.server.labelling.service import serve_labelling_page

    with exit_on_error():
        serve_labelling_page(
            expand_user(directory),
            class_names or (),
            port,
            is_multilabel=is_multilabel,
            recipe=recipe,
        )
