"""The verdict's next steps. Outside a project, they name none of a project's files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scenelab.datasets.duplicates.label_copies import MERGED_COPY_REASON
from scenelab.datasets.listing import NO_LABEL_REASON
from scenelab.errors import format_list
from scenelab.report.class_scores import ClassScore
from scenelab.report.contents import ReportContents
from scenelab.report.formatting import format_count
from scenelab.report.shortfalls import find_label_shortfalls, misses_accuracy_target
from scenelab.report.terms import count_unchecked_labels

# Each limit triggers a recommendation when it is violated.
MIN_COVERAGE = 0.7  # The fraction of test images that are accepted.
MAX_INTERVAL_WIDTH = 0.1
MIN_TRAINING_IMAGES_PER_CLASS = 20

MAX_NAMED_FILES = 3  # In a recommendation that has no file to refer to.
EXPECTED_SKIP_REASONS = (MERGED_COPY_REASON, NO_LABEL_REASON)  # They need no action.


class Recommendation(NamedTuple):
    action: str
    reason: str
    section_id: str  # The page section that it links to.
    reference: str = ""  # Where to find the files that it concerns.


def list_recommendations(
    contents: ReportContents, weakest_classes: Sequence[ClassScore]
) -> list[Recommendation]:
    """Return the next steps for the method with the best validation score, most urgent first."""
    return [
        *_recommend_confirming_labels(contents),
        *_recommend_for_shortfalls(contents),
        *_recommend_label_changes(contents),
        *_recommend_adding_classes(contents),
        *_recommend_comparing_classes(contents),
        *_recommend_training_images(contents, weakest_classes),
        *_recommend_test_images(contents),
        *_recommend_checking_skipped_files(contents),
    ]


def _recommend_confirming_labels(contents: ReportContents) -> Iterator[Recommendation]:
    test_count, training_count = count_unchecked_labels(contents.best_results)
    unchecked_count = test_count + (training_count if contents.has_training_split else 0)
    if unchecked_count:
        yield Recommendation(
            f"Review {format_count(unchecked_count, 'unchecked label')}.",
            "Move the misfiled images to their classes' directories, and then run "
            "`scenelab confirm` on the dataset's directory. In a table of predictions, correct "
            "each label and clear its `decision` cell.",
            "classes",
        )


def _recommend_for_shortfalls(contents: ReportContents) -> Iterator[Recommendation]:
    results = contents.best_results
    if misses_accuracy_target(results):
        yield Recommendation(
            "Check the most confident mistakes before you rely on accepted images.",
            "If their labels are right, train with more images like them, or with a higher "
            "accept.accuracy.",
            "mistakes",
        )
    names = dict.fromkeys(shortfall.name for shortfall in find_label_shortfalls(results))
    if names:
        yield Recommendation(
            f"Check the mistakes on {format_list(names)}.",
            "If their labels are right, train with more images like them, or with a higher target.",
            "curves",
        )


def _recommend_label_changes(contents: ReportContents) -> Iterator[Recommendation]:
    metrics = contents.best_results.metrics
    training_paths = {sample.path for sample in contents.samples if sample.split == "train"}
    suspects = contents.suspect_labels
    training_suspect_count = sum(suspect.path in training_paths for suspect in suspects)

    target_accuracy = metrics["accept"][0]["target_accuracy"]  # None if there is no threshold.
    coverage = metrics["accepted_share"]  # None if there is no test split.
    is_coverage_low = bool(target_accuracy) and coverage is not None and coverage < MIN_COVERAGE
    # Below target / (1 - target) training images, no threshold can demonstrate the target.
    suspects_limit_coverage = (
        is_coverage_low
        and training_suspect_count > 0
        and len(training_paths) * (1 - target_accuracy) >= target_accuracy
    )

    if suspects:
        reason = "The model disagrees with them."
        if suspects_limit_coverage:
            verb = "holds" if training_suspect_count == 1 else "hold"
            reason = (
                f"The {format_count(training_suspect_count, 'suspect label')} among the training "
                f"images {verb} the share accepted down, since validation counts each as a "
                "confident mistake."
            )
        reference = _refer_to_list(contents, "results/audit.csv", [row.path for row in suspects])
        action = f"Check {format_count(len(suspects), 'suspect label')}."
        yield Recommendation(action, reason, "labels", reference)
    conflict_count = sum(finding.finding == "conflict" for finding in contents.findings)
    if conflict_count:
        yield Recommendation(
            f"Resolve {format_count(conflict_count, 'conflicting label')}.",
            "The same image is in two files whose labels differ.",
            "labels",
        )
    # A lower target is no remedy if the accepted images already miss this one.
    is_target_missed = misses_accuracy_target(contents.best_results)
    if is_coverage_low and not suspects_limit_coverage and not is_target_missed:
        yield Recommendation(
            "Add training images, or lower accept.accuracy.",
            f"Few images can be accepted at {100 * target_accuracy:g}% accuracy.",
            "accept",
        )


def _recommend_adding_classes(contents: ReportContents) -> Iterator[Recommendation]:
    if contents.ood_classes:
        yield Recommendation(
            f"Train with images of {format_list(contents.ood_classes)}, if they should be classes.",
            "If the model has them under other names, rename the labels.",
            "ood",
        )


def _recommend_comparing_classes(contents: ReportContents) -> Iterator[Recommendation]:
    if contents.is_multilabel:
        return
    results, model_classes = contents.best_results, contents.model_classes
    pair_counts = Counter(
        tuple(sorted((row.label, row.predicted)))
        for row in filter(results.task.is_mistake, results.predictions)
        if row.label in model_classes
    )
    for (first_class, second_class), count in pair_counts.most_common(1):
        if count > 1:
            yield Recommendation(
                f"Compare {first_class} with {second_class}.",
                f"They are confused most often, in {count:,} test images. Add images that tell "
                "them apart, or merge them.",
                "confusion",
            )


def _recommend_training_images(
    contents: ReportContents, weakest_classes: Sequence[ClassScore]
) -> Iterator[Recommendation]:
    if not contents.has_training_split:
        return
    small_classes = [
        score.name
        for score in weakest_classes
        if contents.class_counts[score.name, "train"] < MIN_TRAINING_IMAGES_PER_CLASS
    ]
    if small_classes:
        yield Recommendation(
            f"Add images of {format_list(small_classes)}.",
            f"A weak class with under {MIN_TRAINING_IMAGES_PER_CLASS} training images has the "
            "most to gain.",
            "classes",
        )


def _recommend_test_images(contents: ReportContents) -> Iterator[Recommendation]:
    results = contents.best_results
    if results.score is None:
        if contents.has_training_split:
            yield Recommendation(
                "Add images.", "A class needs at least two, so that one can be tested.", "classes"
            )
    elif contents.non_independent_classes:
        yield Recommendation(
            f"Add independent images of {format_list(contents.non_independent_classes)}.",
            "Only images from another location or time can show how the model does on new ones.",
            "classes",
        )
    elif results.metrics["interval_95"] and not results.is_agreement:
        low, high = results.metrics["interval_95"]
        if high - low > MAX_INTERVAL_WIDTH:
            yield Recommendation(
                "Test on more images.",
                f"With {results.metrics['test_images']:,}, the score is only a rough guide.",
                "scores",
            )


def _recommend_checking_skipped_files(contents: ReportContents) -> Iterator[Recommendation]:
    corrected_paths = {row.path for row in contents.applied_corrections}
    unused_files = [
        file
        for file in contents.skipped
        if file.path not in corrected_paths and not file.reason.startswith(EXPECTED_SKIP_REASONS)
    ]
    if unused_files:
        items = [f"{file.path} ({file.reason})" for file in unused_files]
        yield Recommendation(
            f"See why {format_count(len(unused_files), 'file')} went unused.",
            "Each has a reason.",
            "skipped",
            _refer_to_list(contents, "data/skipped.csv", items),
        )


def _refer_to_list(contents: ReportContents, project_file: str, items: Sequence[str]) -> str:
    """Return a sentence that says where `items` are listed, or that names the first of them."""
    if contents.command is None:
        return f"{project_file} lists them."
    if contents.command.report_path is not None:
        return "The report lists them."
    return f"They are {format_list(items, MAX_NAMED_FILES)}; add --report FILE to see them."
