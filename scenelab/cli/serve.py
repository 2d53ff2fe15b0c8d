"""`scenelab serve`."""

from typing import Annotated

from typer import Option

from scenelab.cli.arguments import ModelPath
from scenelab.errors import exit_on_error


def run_serve(
    model_path: ModelPath,
    host: Annotated[
        str, Option(help="The address to listen on. 0.0.0.0 admits other machines.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 selects a free port.")] = 8000,
    allowed_hosts: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="Admit a proxy's Host and Origin. Repeatable."),
    ] = None,
) -> None:
    """Classify images over HTTP and on a web page."""
    from scenelab.model import Model
    from scenelab.server.prediction import serve_model

    with exit_on_error():
        serve_model(Model(model_path, cache_features=False), host, port, allowed_hosts or ())
