"""What a dataset reader receives and returns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Protocol

from scenelab.datasets.readers.paths import PathResolver
from scenelab.errors import ScenelabError
from scenelab.params import SplitParams


class DatasetFiles(NamedTuple):
    """A dataset before its labels are read. Paths are relative to `root`."""

    root: Path
    settings: SplitParams
    images: PathResolver
    masks: PathResolver  # The segmentation masks, which aren't in `images`.
    other_paths: list[str]  # The rest, less sidecars, documents and what a reader claimed.
    is_multilabel: bool = False


class Annotation(NamedTuple):
    """What a dataset says about one image."""

    path: str
    labels: tuple[str, ...] = ()  # In a multi-label task, `none` if no label applies.
    split: str = ""  # train, val, test or unspecified.
    group: str = ""
    skip_reason: str = ""  # Why `labels` is empty, if the source did have a label.
    origin: str = ""  # The file and line, for error messages.
    unlabelled: tuple[str, ...] = ()  # In a multi-label task, those not known to be absent either.
    is_predicted: bool = False  # Whether the labels are a model's, from `predict --csv`.

    @property
    def label(self) -> str:
        return ";".join(sorted(self.labels))


class ReaderResult(NamedTuple):
    """One interpretation of a dataset."""

    layout: str  # A value of `split.layout`.
    source: str  # Where the labels come from, for the summary.
    annotations: list[Annotation]
    split_source: str = ""
    group_source: str = ""
    notes: Sequence[str] = ()
    uses_directory_names: bool = False  # Whether labels were inferred from directory names.
    error: ScenelabError | None = None  # Raised unless a later reader replaces this result.
    unused_tables: Mapping[str, str] = MappingProxyType({})  # Maps each name to the reason.
    unread_paths: Sequence[str] = ()  # Claimed files whose contents weren't understood.


class Reader(Protocol):
    """A module that reads one format."""

    LAYOUT: str  # The value of `split.layout`, besides auto, that enables it.

    def find_files(self, dataset: DatasetFiles) -> list[str]:
        """Claim the format's files in `dataset.other_paths`. Return [] if it isn't recognised."""

    def read_dataset(
        self, dataset: DatasetFiles, paths: list[str], base: ReaderResult
    ) -> ReaderResult:
        """Read the claimed `paths`. `base` is the result of the directories or an earlier reader.

        Raises:
            ScenelabError: The files are malformed or inconsistent.
        """
