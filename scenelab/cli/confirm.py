"""`scenelab confirm`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from scenelab.errors import ScenelabError, exit_on_error
from scenelab.files import expand_user, hash_file


def run_confirm(
    paths: Annotated[list[Path], Argument(help="Sorted images, or directories of them.")],
) -> None:
    """Mark labels from `predict --sort` as checked, after you have reviewed them."""
    from scenelab.datasets.provenance import confirm_labels
    from scenelab.datasets.walk import find_images
    from scenelab.parallel import map_in_threads, track_progress

    with exit_on_error():
        image_paths: list[Path] = []
        for path in map(expand_user, paths):
            if not path.exists():
                raise ScenelabError(f"{path} doesn't exist; pass a sorted image or directory")
            image_paths += filter(Path.exists, find_images(path)) if path.is_dir() else [path]
        digests = track_progress(
            map_in_threads(hash_file, image_paths), len(image_paths), "reading"
        )
        confirmed_count = confirm_labels(dict(zip(image_paths, digests, strict=True)))
    print(f"Confirmed the labels of {confirmed_count} of {len(image_paths)} images.")
