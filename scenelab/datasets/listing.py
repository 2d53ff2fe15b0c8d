"""Read a dataset's samples from its layout, without opening any image."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from scenelab.datasets import summary
from scenelab.datasets.contents import scan_dataset
from scenelab.datasets.label_sets import MULTICLASS, MULTILABEL
from scenelab.datasets.manifest import Sample, SkippedFile
from scenelab.datasets.readers.registry import read_layout
from scenelab.params import SplitParams

NO_LABEL_REASON = "no label"


class DatasetListing(NamedTuple):
    """The samples that a dataset's layout defines, before any image is opened."""

    samples: list[Sample]  # Those with a label.
    unlabelled: list[Sample]
    skipped: list[SkippedFile]  # Files and directories that are not samples.
    test_split: str  # The predefined split to test on: "test", "val", or "" to draw one.
    notes: list[str]
    group_source: str  # Where the groups come from, such as "column listing_id".
    skip_reasons: dict[str, str]  # For each unlabelled sample, by path.
    task: str
    predicted_paths: set[str]  # The samples whose row in a table is a model's prediction.
    is_partly_labelled_table: bool  # Whether a table gives the labels, and omits some images.

    @property
    def all_samples(self) -> list[Sample]:
        return [*self.samples, *self.unlabelled]

    def format_summary(self) -> str:
        """Return the text that `init` prints."""
        class_total = summary.format_class_total(self.samples, self.task)
        unlabelled = [SkippedFile(path, reason) for path, reason in self.skip_reasons.items()]
        lines = [
            f"Found {len(self.samples)} images {class_total}.",
            *summary.format_class_counts(self.samples, self.task),
            *self.notes,
            *summary.format_group_count(self.samples, self.group_source),
            *summary.format_skipped_section(unlabelled + self.skipped),
        ]
        return "\n".join(lines)


def read_labelled_samples(
    root: Path, settings: SplitParams, task: str = MULTICLASS, *, is_for_training: bool = True
) -> DatasetListing:
    """Read the layout of the dataset directory `root`, without opening any image.

    Args:
        root: The dataset directory.
        settings: The `split` parameters.
        task: The `task` parameter.
        is_for_training: If false, one class is enough, and no split is drawn.

    Raises:
        ScenelabError: If the layout is ambiguous, doesn't fit `task`, or has too few classes.
    """
    tree = scan_dataset(root)
    layout = read_layout(root, tree, settings, task, is_for_training=is_for_training)
    labelled = [sample for sample in layout.samples if sample.label]
    unlabelled = [sample for sample in layout.samples if not sample.label]
    skipped = [
        SkippedFile(link, f"the same directory as {target}")
        for link, target in tree.repeats.items()
    ]

    test_split = _select_test_split({sample.split for sample in labelled})
    if test_split == "test":
        split_note = f"from {layout.split_source}"
    elif test_split == "val":
        split_note = f"from {layout.split_source}, with the validation images as the test split"
    elif not is_for_training:
        split_note = "none is given, so every image is evaluated"
    elif task != MULTILABEL and len(labelled) == len({sample.label for sample in labelled}):
        split_note = "no test split, since each class has one image"
    else:
        stratum = "label" if task == MULTILABEL else "class"
        split_note = f"drawn, with {settings.test_fraction:.0%} of each {stratum} for testing"
    notes = [f"Layout: {layout.name}, from {layout.source}", f"Split: {split_note}"]
    return DatasetListing(
        samples=labelled,
        unlabelled=unlabelled,
        skipped=skipped,
        test_split=test_split,
        notes=[*notes, *layout.notes],
        group_source=layout.group_source,
        skip_reasons={s.path: layout.skip_reasons.get(s.path, NO_LABEL_REASON) for s in unlabelled},
        task=task,
        predicted_paths=layout.predicted_paths,
        is_partly_labelled_table=layout.name == "table" and bool(unlabelled),
    )


def _select_test_split(splits: Collection[str]) -> str:
    if len(splits) > 1:
        for split in ("test", "val"):
            if split in splits:
                return split
    return ""
