"""`scenelab search`."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from scenelab.cli.arguments import BackboneRecipeOption
from scenelab.errors import ScenelabError, escape_control_characters, exit_on_error, format_list
from scenelab.files import expand_user


def run_search(
    directory: Annotated[Path, Argument(metavar="DIR", help="The images to search.")],
    text: Annotated[
        str | None, Option("--text", metavar="TEXT", help="What the images show, in plain words.")
    ] = None,
    example_paths: Annotated[
        list[Path] | None, Option("--image", metavar="FILE", help="An example image. Repeatable.")
    ] = None,
    result_count: Annotated[
        int, Option("--top-k", metavar="N", min=1, help="The number of results.")
    ] = 20,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    recipe: BackboneRecipeOption = "accurate",
) -> None:
    """Find images by a text or by examples, and print each path and score, best first."""
    if (text is None) == (not example_paths):
        raise BadParameter("pass either --text TEXT or --image FILE")

    from scenelab.recipes import build_params
    from scenelab.retrieval.index import EmbeddingIndex
    from scenelab.retrieval.search import embed_image_query, embed_text_query, find_nearest_images

    directory = expand_user(directory)
    with exit_on_error():
        index = EmbeddingIndex(directory, build_params(recipe).extract)
        # The query comes first, so that an error in it doesn't follow a long extraction.
        if text is not None:
            query = embed_text_query(index, text)
        else:
            query = embed_image_query(index, [expand_user(path) for path in example_paths or ()])
        index.embed_missing_images()
        report_unreadable_images(directory, index.get_status().unreadable, len(index.paths))
        for path, score in find_nearest_images(index, query, result_count):
            if as_json:
                print(json.dumps({"path": str(directory / path), "score": round(score, 5)}))
            else:
                print(f"{escape_control_characters(directory / path)}\t{score:.4f}")


def report_unreadable_images(directory: Path, causes: Mapping[str, str], image_count: int) -> None:
    """Name the skipped images on stderr. Raises ScenelabError if they are all `image_count`."""
    descriptions = format_list(f"{path} ({cause})" for path, cause in sorted(causes.items()))
    if len(causes) == image_count:
        raise ScenelabError(f"no image in {directory} can be read: {descriptions}")
    if causes:
        print(f"Skipped {len(causes)} of {image_count} images: {descriptions}", file=sys.stderr)
