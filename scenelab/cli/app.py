"""The `scenelab` command and the table of its subcommands."""

from typing import Annotated

import typer

from scenelab.cli.cache import cache_app
from scenelab.cli.compare import run_compare
from scenelab.cli.confirm import run_confirm
from scenelab.cli.duplicates import run_duplicates
from scenelab.cli.evaluate import run_evaluate
from scenelab.cli.export import run_export
from scenelab.cli.fetch import run_fetch
from scenelab.cli.init import run_init
from scenelab.cli.label import run_label
from scenelab.cli.predict import run_predict
from scenelab.cli.recipe import print_recipe
from scenelab.cli.search import run_search
from scenelab.cli.select import run_select
from scenelab.cli.serve import run_serve
from scenelab.cli.stage import run_stage
from scenelab.cli.train import run_train
from scenelab.cli.upgrade import run_upgrade
from scenelab.cli.version import print_version
from scenelab.cli.zero_shot import run_zero_shot

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("train")(run_train)
app.command("evaluate")(run_evaluate)
app.command("init")(run_init)
app.command("upgrade")(run_upgrade)
app.command("stage", hidden=True)(run_stage)
app.command("recipe")(print_recipe)
app.command("fetch")(run_fetch)
app.command("predict")(run_predict)
app.command("confirm")(run_confirm)
app.command("serve")(run_serve)
app.command("zero-shot")(run_zero_shot)
app.command("search")(run_search)
app.command("select")(run_select)
app.command("duplicates")(run_duplicates)
app.command("label")(run_label)
app.command("export")(run_export)
app.command("compare")(run_compare)
app.add_typer(cache_app, name="cache")


@app.callback()
def main(
    _version: Annotated[
        bool, typer.Option("--version", callback=print_version, help="Show the version.")
    ] = False,
) -> None:
    """Turn a directory of labelled images into a scene classifier and a trustworthy evaluation."""
