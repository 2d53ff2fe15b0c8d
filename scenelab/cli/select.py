"""`scenelab select`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from scenelab.cli.arguments import BackboneRecipeOption
from scenelab.cli.search import report_unreadable_images
from scenelab.errors import escape_control_characters, exit_on_error, format_list
from scenelab.files import expand_user


def run_select(
    directory: Annotated[
        Path, Argument(metavar="DIR", help="The images, with any labels so far in labels.csv.")
    ],
    count: Annotated[int, Option("--count", metavar="N", min=1, help="The number of images.")],
    class_names: Annotated[
        list[str] | None,
        Option("--class", metavar="NAME", help="A class, in plain words. Repeatable."),
    ] = None,
    is_random: Annotated[
        bool, Option("--random", help="Draw a random sample, to be labelled as the test split.")
    ] = False,
    recipe: BackboneRecipeOption = "accurate",
) -> None:
    """Print the paths of the images to label next, relative to DIR, the most useful first."""
    from scenelab.recipes import build_params
    from scenelab.retrieval.index import EmbeddingIndex, list_image_paths
    from scenelab.retrieval.labels import read_labels, validate_class_names
    from scenelab.retrieval.learner import ActiveLearner
    from scenelab.retrieval.sampling import RandomOrder

    directory = expand_user(directory)
    with exit_on_error():
        paths = list_image_paths(directory)
        table = read_labels(directory, paths)
        validate_class_names(class_names or (), table.task)
        if table.missing_paths:
            names = format_list(table.missing_paths)
            print(f"labels.csv names files that are missing: {names}", file=sys.stderr)

        if is_random:
            order = RandomOrder(paths)
            report_unreadable_images(directory, order.scan_files(directory), len(paths))
            selected_paths = order.draw_sample(count, table.labels)
        else:
            index = EmbeddingIndex(directory, build_params(recipe).extract, paths)
            index.index_images()
            report_unreadable_images(directory, index.get_status().unreadable, len(paths))
            learner = ActiveLearner(index, table.task, table.labels, class_names or ())
            selected_paths = learner.select_next(count)

        for path in selected_paths:
            print(escape_control_characters(path))
        if len(selected_paths) < count:
            print(
                f"Selected {len(selected_paths)} images, not {count}: every other one is labelled, "
                "unreadable, or a near-duplicate of a labelled or selected image",
                file=sys.stderr,
            )
