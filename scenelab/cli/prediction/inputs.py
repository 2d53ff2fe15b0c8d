"""Find the images that the arguments of `predict` name, and count the other files."""

import mimetypes
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from scenelab.cli.prediction.path_list import PathList
from scenelab.datasets.walk import EVIDENCE_SUFFIX, FileTree, is_input_image, iter_files
from scenelab.errors import format_list

# Camera and phone formats that `mimetypes` knows only on some systems.
EXTRA_VIDEO_SUFFIXES = (".mts", ".m2ts", ".mkv", ".insv", ".lrv")


class InputImages:
    """The images that `paths` name, in output order. Call `close` to release the list.

    Args:
        paths: Image files, and directories to search recursively.
        sort_directory: The value of `--sort`. Its images are omitted, except from a directory in
            `paths` that is itself within it.
        table_path: The value of `--output`, which is not counted as a skipped file.

    Attributes:
        paths: Each image's path, starting with the argument that it was found under.
        empty_directories: The directories in `paths` that hold no image.
        skipped_counts: The number of files that are not images, by lower-case suffix.
    """

    def __init__(
        self, paths: Sequence[Path], sort_directory: Path | None, table_path: Path | None
    ) -> None:
        self.paths = PathList()
        self.empty_directories: list[Path] = []
        self.skipped_counts: Counter[str] = Counter()
        self._sort_directory = sort_directory.resolve() if sort_directory else None
        self._table_path = table_path
        for path in paths:
            if path.is_dir():
                self.paths.append_sorted(self._iter_images(path))
            else:
                self.paths.append_path(str(path))

    def format_skipped_summary(self) -> str:
        """Return a line that counts the skipped videos and other files, or "" if there are none."""
        if not self.skipped_counts:
            return ""
        video_count = sum(n for suffix, n in self.skipped_counts.items() if _is_video(suffix))
        counts = {"video": video_count, "other file": self.skipped_counts.total() - video_count}
        totals = [f"{n} {noun}{'' if n == 1 else 's'}" for noun, n in counts.items() if n]
        suffixes = (suffix or "no suffix" for suffix, _ in self.skipped_counts.most_common())
        return f"Skipped {' and '.join(totals)} ({format_list(suffixes)})."

    def close(self) -> None:
        """Release `paths`."""
        self.paths.close()

    def _iter_images(self, directory: Path) -> Iterator[str]:
        prefix = "" if directory == Path() else os.path.join(directory, "")
        sort_directory = self._sort_directory
        if sort_directory and directory.resolve().is_relative_to(sort_directory):
            sort_directory = None
        has_images = False
        tree = FileTree([], [], {}, [])
        for relative_path in chain(iter_files(directory, tree), tree.broken):
            path = prefix + relative_path.replace("/", os.sep)
            is_image = is_input_image(relative_path)
            has_images = has_images or is_image
            if sort_directory and Path(path).parent.resolve().is_relative_to(sort_directory):
                continue
            if is_image:
                yield path
            elif not self._is_own_output(path):
                self.skipped_counts[os.path.splitext(path)[1].lower()] += 1
        if not has_images:
            self.empty_directories.append(directory)

    def _is_own_output(self, path: str) -> bool:
        if self._table_path and os.path.basename(path) == self._table_path.name:
            return Path(path).resolve() == self._table_path.resolve()
        return path.lower().endswith(EVIDENCE_SUFFIX)


def _is_video(suffix: str) -> bool:
    media_type, _ = mimetypes.guess_type(f"file{suffix}")
    return suffix in EXTRA_VIDEO_SUFFIXES or (media_type or "").startswith("video/")
