"""`scenelab fetch`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from scenelab.errors import exit_on_error
from scenelab.files import expand_user


def run_fetch(
    name: Annotated[Literal["scene15", "mit67", "sun397"], Argument(case_sensitive=False)],
    directory: Annotated[
        Path | None, Argument(metavar="[DIR]", help="Default: the benchmark's name.")
    ] = None,
    archives: Annotated[
        list[Path] | None, Option("--archive", help="A file that you already have. Repeatable.")
    ] = None,
    mirror: Annotated[
        str | None, Option(metavar="URL", help="A base URL to try first, with the same files.")
    ] = None,
) -> None:
    """Download, verify and unpack a benchmark."""
    from scenelab.datasets.downloads.benchmarks import BENCHMARKS
    from scenelab.datasets.downloads.fetch import fetch_benchmark

    benchmark = BENCHMARKS[name]
    output_directory = expand_user(directory or name).resolve()
    archive_paths = [expand_user(path) for path in archives or ()]
    with exit_on_error():
        fetch_benchmark(benchmark, output_directory, archive_paths, mirror)
    print(f"{output_directory} is ready. Credit: {benchmark.credit}.")
    _print_paper_commands(output_directory)


def _print_paper_commands(dataset_directory: Path) -> None:
    from scenelab.project.shell import format_cd_command, format_command
    from scenelab.recipes import SHOW_SWEEP_COMMAND

    project_directory = Path(f"{dataset_directory}-paper")
    init_command = format_command(
        "scenelab", "init", project_directory, "--dataset", dataset_directory, "--recipe", "paper"
    )
    print(
        "To run the paper's recipe and its sweep of M, on the benchmark's exact split:",
        f"  {init_command}",
        f"  {format_cd_command(project_directory)}",
        "  dvc exp run -S split.near_copies=false",
        "  git add .",
        '  git commit -m "Run the paper recipe"',
        "  dvc exp run --queue -S M=100,200,300",
        "  dvc exp run --run-all",
        f"  {SHOW_SWEEP_COMMAND}",
        "`split.near_copies: false` keeps training images that are near-duplicates of test images.",
        sep="\n",
    )
