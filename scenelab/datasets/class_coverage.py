"""Check that each class and each split still has samples once unusable ones are removed."""

from collections.abc import Collection, Iterable, Sequence

from scenelab.datasets import summary
from scenelab.datasets.corrections import CORRECTIONS_PATH
from scenelab.datasets.label_sets import (
    MULTILABEL,
    get_strata,
    list_label_names,
    list_mentioned_names,
    rename_labels,
)
from scenelab.datasets.listing import DatasetListing
from scenelab.datasets.manifest import Sample, SkippedFile
from scenelab.errors import ScenelabError, format_list

TEST_ONLY_REASON = "its class has no training image yet; label one"


def find_test_only_samples(
    samples: Sequence[Sample], expected_samples: Sequence[Sample]
) -> list[SkippedFile]:
    """Return the samples whose class is labelled only in the test split.

    A random test sample meets such classes while labelling is in progress. The result is empty if
    removing them would leave no test sample or fewer than two classes.

    Args:
        samples: The usable samples.
        expected_samples: All labelled samples, including unusable ones.
    """
    test_paths = {sample.path for sample in samples if sample.split == "test"}
    classes = {sample.label for sample in expected_samples if sample.path not in test_paths}
    test_only = [SkippedFile(s.path, TEST_ONLY_REASON) for s in samples if s.label not in classes]
    return test_only if len(classes) > 1 and len(test_only) < len(test_paths) else []


def remove_untrained_labels(
    samples: list[Sample], classes: Collection[str], skipped: Sequence[SkippedFile]
) -> tuple[list[Sample], list[str]]:
    """In a multi-label task, remove the labels that no training sample has and `classes` lacks.

    Returns:
        The samples, and a note that names those labels if there are any.

    Raises:
        ScenelabError: The training samples don't differ in any label.
    """
    training_labels = {sample.label for sample in samples if sample.split == "train"}
    if len({get_strata(label, MULTILABEL) for label in training_labels}) < 2:
        reasons = join_skip_reasons(skipped, {file.path for file in skipped})
        raise ScenelabError(
            "training needs images that have a label and images that lack it, and "
            f"{'all have the same labels' if training_labels else 'none is left'}"
            f"{f' (skipped: {reasons})' if reasons else ''}; add images, with `none` where no "
            "label applies"
        )
    known_names = {*list_label_names(training_labels, MULTILABEL), *classes}
    names = list_mentioned_names((sample.label for sample in samples), MULTILABEL)
    removals = {name: "" for name in names if name not in known_names}
    if not removals:
        return samples, []
    note = (
        "Labels that no training image has, so not learned or scored unless `classes` lists them: "
        f"{format_list(removals, summary.MAX_WARNED_CLASSES)}"
    )
    return [s._replace(label=rename_labels(s.label, removals, MULTILABEL)) for s in samples], [note]


def require_training_samples(
    samples: Sequence[Sample], expected_samples: Sequence[Sample], skipped: Sequence[SkippedFile]
) -> None:
    """Raise ScenelabError unless two or more classes are expected, and each is trained on."""
    classes = {sample.label for sample in expected_samples}
    if empty_classes := classes - {sample.label for sample in samples if sample.split == "train"}:
        paths = {sample.path for sample in expected_samples if sample.label in empty_classes}
        reasons = join_skip_reasons(skipped, paths) or "only test images have that label"
        raise ScenelabError(
            f"no training image is left for the class {format_list(sorted(empty_classes))} "
            f"({reasons}); add one, or remove the class"
        )
    if len(classes) < 2:
        raise ScenelabError(
            f"{CORRECTIONS_PATH} leaves fewer than two classes; remove some of its rows"
        )


def require_predefined_test_samples(
    samples: Sequence[Sample], listing: DatasetListing, skipped: Sequence[SkippedFile]
) -> None:
    """Raise ScenelabError if `listing` has a predefined test split, and `samples` have none."""
    if listing.test_split and not any(sample.split == "test" for sample in samples):
        paths = {sample.path for sample in listing.samples if sample.split == listing.test_split}
        raise ScenelabError(
            f"no image is left in the dataset's {listing.test_split} split "
            f"({join_skip_reasons(skipped, paths)}); repair its images, or remove the split so "
            "that one is drawn"
        )


def join_skip_reasons(skipped: Iterable[SkippedFile], paths: Collection[str]) -> str:
    """Return the three most frequent reasons for which files in `paths` were skipped."""
    return "; ".join(summary.format_skip_reasons(f for f in skipped if f.path in paths)[:3])
