"""Interpret the results in plain words, for the page and the terminal."""

from collections.abc import Iterator
from typing import NamedTuple

from scenelab.errors import escape_control_characters, format_list
from scenelab.methods.registry import METHODS
from scenelab.report.class_scores import ClassScore, find_weakest_classes
from scenelab.report.contents import ReportContents
from scenelab.report.formatting import format_count, format_percent
from scenelab.report.recommendations import Recommendation, list_recommendations
from scenelab.report.shortfalls import find_label_shortfalls, misses_accuracy_target
from scenelab.report.terms import count_unchecked_labels, select_terms

RECALL_AND_PRECISION = (
    "Recall is the share of a class's images that the model finds, and precision is the share of "
    "its predictions of the class that match the label."
)
MAX_LABEL_NOTES = 3


class Verdict(NamedTuple):
    headline: str
    warnings: list[str]  # Reasons not to rely on the scores or on the accepted images.
    details: list[str]
    weakest_classes: list[ClassScore]
    recommendations: list[Recommendation]


def build_verdict(contents: ReportContents) -> Verdict:
    """Interpret the results of the method with the best validation score."""
    weakest_classes = find_weakest_classes(contents.best_results)
    return Verdict(
        headline=_format_headline(contents),
        warnings=[
            *_describe_unchecked_labels(contents),
            *_describe_labels_without_negatives(contents),
            *_describe_shortfalls(contents),
        ],
        details=[
            *_describe_score(contents),
            *_describe_acceptance(contents),
            *_describe_label_notes(contents),
            *_describe_left_out_images(contents),
            *_describe_ood_classes(contents),
            *_describe_corrections(contents),
            *_describe_untested_classes(contents),
        ],
        weakest_classes=weakest_classes,
        recommendations=list_recommendations(contents, weakest_classes),
    )


def format_summary(contents: ReportContents) -> str:
    """Return the table of scores and the verdict, with control characters escaped."""
    verdict = build_verdict(contents)
    lines = [*_format_score_table(contents), "", verdict.headline]
    lines += [*verdict.warnings, *verdict.details]
    if verdict.weakest_classes:
        scores = [
            f"{name} (recall {format_percent(recall)}, precision {format_percent(precision)})"
            for name, recall, precision, _ in verdict.weakest_classes
        ]
        noun = "labels" if contents.is_multilabel else "classes"
        lines += [f"Weakest {noun}: {', '.join(scores)}.", RECALL_AND_PRECISION]
    for action, reason, _, reference in verdict.recommendations:
        lines.append(f"- {action} {reason} {reference}".rstrip())
    return "\n".join(map(escape_control_characters, lines))


def _format_score_table(contents: ReportContents) -> Iterator[str]:
    if contents.is_multilabel:
        score_title, second_title, second_key = "mAP", "macro F1", "macro_f1"
    else:
        score_title, second_key = "mean-class", "accuracy"
        second_title = select_terms(contents.best_results).accuracy.lower()
    row_format = "{:25}{:>11}{:>17}{:>10}{:>12}"
    yield row_format.format("", score_title, "95% interval", second_title, "validation")
    for key, results in contents.results.items():
        yield row_format.format(
            METHODS[key].title,
            format_percent(results.score),
            " to ".join(map(format_percent, results.metrics["interval_95"])) or "n/a",
            format_percent(results.scores[second_key]),
            format_percent(results.scores["validation_accuracy"]),
        )
    metrics = contents.best_results.metrics
    noun = "generated demo image" if contents.is_demo else "image"
    test_images = format_count(metrics["test_images"], noun)
    yield f"Tested on {test_images}; {format_count(metrics['skipped_images'], 'file')} skipped."


def _format_headline(contents: ReportContents) -> str:
    results = contents.best_results
    if results.score is None:
        if results.predictions or not contents.has_training_split:
            return "The model has no score, because no test image has one of its classes."
        return "The model is trained but has no score, because there is no test split."
    if results.is_agreement:
        score = f"{format_percent(results.score)} {results.score_name}"
        return f"The model's accuracy is unknown. It has {score}."
    headline = results.task.format_headline(results.score)
    if contents.non_independent_classes:
        return f"{headline} This is no estimate for new images."
    return headline


def _describe_unchecked_labels(contents: ReportContents) -> Iterator[str]:
    results = contents.best_results
    test_count, training_count = count_unchecked_labels(results)
    if test_count:
        yield (
            f"A model gave the labels of {test_count:,} of the "
            f"{format_count(results.metrics['test_images'], 'test image')}, and nobody has moved "
            "or confirmed them. Every score here is therefore agreement with those labels, which "
            "hides the mistakes that both models make."
        )
    if training_count:
        yield (
            f"The labels of {format_count(training_count, 'training image')} are a model's own and "
            "unchecked, so the validation score is agreement with them."
        )


def _describe_labels_without_negatives(contents: ReportContents) -> Iterator[str]:
    names = [
        entry["class"]
        for entry in contents.best_results.metrics["per_class"]
        if 0 < entry["test_images"] == entry.get("labelled_images")
    ]
    if names:
        yield (
            f"No test image is known to lack {format_list(names)}, so any model has an average "
            "precision of 100% there, which inflates the score. Only the recall is measured; add "
            "test images without the label."
        )


def _describe_shortfalls(contents: ReportContents) -> Iterator[str]:
    results = contents.best_results
    metrics = results.scores
    if misses_accuracy_target(results):
        low, high = map(format_percent, metrics["accepted_interval_95"])
        yield (
            "The accepted test images fall clearly short of the "
            f"{100 * metrics['accept'][0]['target_accuracy']:g}% target: "
            f"{format_percent(metrics['accepted_accuracy'])} {select_terms(results).correct}, "
            f"with a 95% interval of {low} to {high}."
        )
    descriptions = [
        f"{name} ({metric} {format_percent(score)}, target {100 * target:g}%)"
        for name, metric, score, target in find_label_shortfalls(results)
    ]
    if descriptions:
        yield f"Clearly short of the target on the test images: {format_list(descriptions)}."


def _describe_score(contents: ReportContents) -> Iterator[str]:
    results = contents.best_results
    if contents.is_multilabel and results.score is not None:
        yield (
            "Mean average precision (mAP) is 100% if each label ranks every test image that has it "
            "above every one that doesn't."
        )
    if results.score is None:
        if contents.has_training_split and not results.predictions:
            yield "Every image was needed for training, so its accuracy on new images is unknown."
    elif contents.non_independent_classes:
        yield (
            f"The test images of {format_list(contents.non_independent_classes)} are not "
            "independent: they are near-duplicates of training images or share their group, like "
            "frames of one clip."
        )
    elif results.metrics["interval_95"] and not results.is_agreement:
        low, high = map(format_percent, results.metrics["interval_95"])
        yield f"On more images like these, expect between {low} and {high}."
    if len(contents.results) > 1:
        yield f"This verdict is on the {METHODS[contents.best_method].title.lower()}."


def _describe_acceptance(contents: ReportContents) -> Iterator[str]:
    metrics = contents.best_results.scores
    acceptance_note = metrics["accept"][0]["note"]
    if metrics["accepted_share"]:
        yield (
            f"It accepts {format_percent(metrics['accepted_share'])} of the images without review, "
            f"and {format_percent(metrics['accepted_accuracy'])} of those "
            f"{select_terms(contents.best_results).correct}."
        )
    elif metrics["test_images"] and not acceptance_note:
        yield "It accepts no test image without review."
    if acceptance_note:
        yield acceptance_note


def _describe_label_notes(contents: ReportContents) -> Iterator[str]:
    """Yield the notes on multi-label thresholds, such as that a label has too few positives."""
    entries = [entry for entry in contents.best_results.metrics["per_class"] if entry.get("note")]
    yield from (entry["note"] for entry in entries[:MAX_LABEL_NOTES])
    if other_names := [entry["class"] for entry in entries[MAX_LABEL_NOTES:]]:
        yield f"These labels' thresholds have such a note too: {format_list(other_names)}."


def _describe_left_out_images(contents: ReportContents) -> Iterator[str]:
    if contents.command and contents.command.left_out_count:
        images = format_count(contents.command.left_out_count, "image")
        yield f"Left out of the score: {images} that the model was trained on."


def _describe_ood_classes(contents: ReportContents) -> Iterator[str]:
    if not contents.ood_classes:
        return
    names = format_list(contents.ood_classes)
    if contents.is_multilabel:
        yield f"Not in the score, since the model lacks them: {names}."
        return
    entries = contents.ood_entries
    image_count = sum(entry["test_images"] for entry in entries)
    unknown_share, accepted_share = (
        sum(entry[key] * entry["test_images"] for entry in entries) / image_count
        for key in ("unknown_share", "accepted_share")
    )
    yield (
        f"The model has no class for {format_count(image_count, 'image')} ({names}), which the "
        f"score omits as out-of-distribution. It catches {format_percent(unknown_share)} of them "
        f"as unknown, and wrongly accepts {format_percent(accepted_share)}."
    )


def _describe_corrections(contents: ReportContents) -> Iterator[str]:
    if not contents.applied_corrections:
        return
    test_corrections = [row for row in contents.applied_corrections if row.split == "test"]
    relabelled_count = sum(1 for row in test_corrections if row.label)
    excluded_count = len(test_corrections) - relabelled_count
    sentence = (
        f"corrections.csv changed {format_count(relabelled_count, 'test label')} and left out "
        f"{format_count(excluded_count, 'test image')}."
    )
    if test_corrections:
        sentence += " Where it followed the model's own suggestions, that inflates the score."
    yield sentence


def _describe_untested_classes(contents: ReportContents) -> Iterator[str]:
    results = contents.best_results
    zero_shot_classes = set()
    if contents.has_training_split:
        zero_shot_classes = contents.model_classes - {name for name, _ in contents.class_counts}
    untested_classes = [
        entry["class"]
        for entry in results.metrics["per_class"]
        if not entry["test_images"] and entry["class"] not in zero_shot_classes
    ]
    if untested_classes and results.score is not None:
        yield f"Not in the score, for lack of test images: {format_list(untested_classes)}."
    if zero_shot_classes:
        names = format_list(sorted(zero_shot_classes))
        yield f"Known by name alone, with no images to train or test on: {names}."
