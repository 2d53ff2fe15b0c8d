"""`predict --sort`: copy images into one directory for each class."""

import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from scenelab.cli.prediction.class_directories import choose_class_directories
from scenelab.datasets.label_sets import MULTICLASS, MULTILABEL, NO_LABELS, SEPARATOR
from scenelab.datasets.provenance import UncheckedLabelWriter
from scenelab.datasets.walk import UNLABELLED_MARKER, find_images
from scenelab.errors import ScenelabError, escape_control_characters
from scenelab.files import hash_file, iter_numbered_paths, write_atomically, write_file
from scenelab.model import Prediction

# Lists the SHA-256 of every image that was sorted into the directory, one a line.
HISTORY_FILE_NAME = ".scenelab-sorted"


class ImageSorter:
    """Copies each image into `root` at most once, so a rerun undoes no move or deletion.

    Images are compared by content with the state of `root` at the start of the run. Each copy's
    label is recorded as unchecked.

    Args:
        root: The output directory, which may be an existing dataset.
        classes: The model's class names.
        task: The model's task. For `multilabel`, an image is copied to the directory of each of its
            labels, or to `none`.

    Raises:
        ScenelabError: `root` is a file, or a dataset in which a copy would get a wrong label.
    """

    def __init__(self, root: Path, classes: Sequence[str], task: str = MULTICLASS) -> None:
        if root.exists() and not root.is_dir():
            raise ScenelabError(f"--sort needs a directory, and {root} is a file")
        self.root = root
        if task == MULTILABEL:
            classes = [*classes, NO_LABELS]
        self.class_directories = choose_class_directories(root, classes)
        self.unknown_directory = self._choose_unknown_directory()
        self.copied_count = self.present_count = self.deleted_count = 0
        self._unchecked_labels = UncheckedLabelWriter(root)

        self._history_path = root / HISTORY_FILE_NAME
        self._history_digests: set[str] = set()
        if self._history_path.exists():
            self._history_digests.update(self._history_path.read_text("ascii", "replace").split())

        # An existing file is hashed only when an input image has the same size.
        self._unhashed_paths_by_size: defaultdict[int, list[Path]] = defaultdict(list)
        self._present_digests: set[str] = set()
        for path in find_images(root) if root.exists() else ():
            if path.parent != root and path.exists():  # An image directly in root is unsorted.
                self._unhashed_paths_by_size[path.stat().st_size].append(path)

    def copy_image(self, image_path: Path, prediction: Prediction) -> None:
        """Copy the image to its predicted classes, unless `root` holds it or held it before."""
        digest = hash_file(image_path)
        for path in self._unhashed_paths_by_size.pop(image_path.stat().st_size, ()):
            self._present_digests.add(hash_file(path))

        if digest in self._present_digests:
            self.present_count += 1
        elif digest in self._history_digests:
            self.deleted_count += 1
        else:
            self._write_copies(image_path, digest, prediction)
            self.copied_count += 1
        if digest not in self._history_digests:
            with self._history_path.open("a", encoding="ascii", newline="\n") as history_file:
                history_file.write(f"{digest}\n")

    def format_summary(self) -> str:
        """Return the numbers of copied and skipped images as one line."""
        summary = f"Copied {self.copied_count} images to {self.root}"
        if self.present_count:
            summary += f", which already held {self.present_count} more"
        summary += "."
        if self.deleted_count:
            summary += (
                f" Skipped {self.deleted_count} whose copies were deleted; "
                f"to copy those again, delete {self._history_path}."
            )
        return escape_control_characters(summary)

    def _choose_unknown_directory(self) -> Path:
        """Return the first of `unknown`, `unknown (2)`, ... that is not a class's directory."""
        class_paths = {str(path).casefold() for path, _ in self.class_directories.values()}

        def is_available(directory: Path) -> bool:
            if str(directory).casefold() in class_paths:
                return False
            return (directory / UNLABELLED_MARKER).exists() or not directory.exists()

        return next(filter(is_available, iter_numbered_paths(self.root, "unknown")))

    def _write_copies(self, image_path: Path, digest: str, prediction: Prediction) -> None:
        if prediction.decision == "unknown":
            if not self.unknown_directory.exists():
                marker_path = self.unknown_directory / UNLABELLED_MARKER
                write_file(marker_path, "Images in this directory have no label.\n")
            _copy_file(image_path, _choose_copy_path(image_path, self.unknown_directory))
            return

        labels = prediction.labels or [str(prediction.label)]
        directories = [self.class_directories[label] for label in labels]
        dataset_label = SEPARATOR.join(directory.label for directory in directories)
        for directory in directories:
            copy_path = _choose_copy_path(image_path, directory.path)
            # The record comes first, so that a kill leaves no copy that counts as checked.
            self._unchecked_labels.record_label(copy_path, digest, dataset_label)
            _copy_file(image_path, copy_path)


def _choose_copy_path(image_path: Path, directory: Path) -> Path:
    candidates = iter_numbered_paths(directory, image_path.stem, image_path.suffix)
    return next(path for path in candidates if not os.path.lexists(path))


def _copy_file(image_path: Path, copy_path: Path) -> None:
    with write_atomically(copy_path, shared=True) as temporary_path:
        shutil.copy2(image_path, temporary_path)
