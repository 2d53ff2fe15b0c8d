import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from markupsafe import Markup

from scenelab.datasets.duplicates.label_copies import MERGED_COPY_REASON
from scenelab.datasets.manifest import Correction, GroupMembership, Sample, SkippedFile
from scenelab.evaluation.audit import Finding
from scenelab.report.contents import CommandRun, ReportContents
from scenelab.report.page import render_report
from scenelab.report.terms import format_score
from scenelab.report.verdict import format_summary
from tests.reports import (
    build_contents,
    build_multilabel_contents,
    build_results,
    evaluate_logits,
    evaluate_predictions,
)


@pytest.fixture
def contents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return build_contents()


@pytest.mark.parametrize(
    ("coverage", "target_accuracy", "suspect_path", "limits_coverage"),
    [
        (0.01, 0.8, "forest/4.jpg", True),
        (0.9, 0.8, "forest/4.jpg", False),
        (0.01, 0.8, "forest/0.jpg", False),  # A test image doesn't affect the threshold.
        (0, 0.98, "forest/4.jpg", False),  # Five training images can't demonstrate 98%.
    ],
)
def test_verdict_attributes_low_coverage_to_suspect_labels_only_if_they_can_cause_it(
    contents, coverage, target_accuracy, suspect_path, limits_coverage
):
    metrics = contents.results["sek"].metrics
    metrics["accepted_share"] = coverage
    metrics["accept"][0]["target_accuracy"] = target_accuracy
    contents = replace(contents, findings=[Finding(suspect_path, "label", 0.9, "city", "")])
    for text in (format_summary(contents), render_report(contents)):
        assert "Check 1 suspect label." in text
        assert ("the share accepted down" in text) == limits_coverage


def test_verdict_gives_no_estimate_for_non_independent_classes(contents):
    results = build_results(contents.samples, {}, interval_95=[], non_independent_classes=["city"])
    contents = replace(contents, results={"sek": results})
    for text in (format_summary(contents), render_report(contents)):
        assert "no estimate for new images" in text
        assert "test images of city are not independent" in text
        assert "expect between" not in text
        assert "likely range" not in text


def test_verdict_states_that_there_is_no_test_split(contents):
    samples = [sample for sample in contents.samples if sample.split == "train"]
    contents = ReportContents(contents.root, samples, [], {"sek": build_results(samples, {})})
    for text in (format_summary(contents), render_report(contents)):
        assert "no test split" in text
        assert "expect between" not in text


def test_summary_counts_corrections_and_escapes_control_characters(contents):
    samples = [
        sample._replace(label=sample.label.replace("city", "a\x1b[2J\nb"))
        for sample in contents.samples
    ]
    corrections = [
        Correction("1.jpg", "test", "a", "b"),
        Correction("2.jpg", "test", "a", ""),
        Correction("3.jpg", "train", "a", "b"),
    ]
    results = {"sek": build_results(samples, {"city/0.jpg": "forest"}, ["attic"])}
    text = format_summary(
        ReportContents(contents.root, samples, [], results, applied_corrections=corrections)
    )
    assert r"Weakest classes: a\x1b[2J\nb (recall 75.0%, precision 100.0%)" in text
    assert "\x1b" not in text
    assert "changed 1 test label and left out 1 test image" in text
    assert "inflates" in text
    assert "lack of test images: lake." in text
    assert "no images to train or test on: attic." in text


def build_samples(counts, split="test"):
    return [
        Sample(f"{label}/{split}{index}.jpg", label, split)
        for label, count in counts.items()
        for index in range(count)
    ]


def build_evaluated_contents(samples, classes, mistakes, command=None, **options):
    results = evaluate_predictions(samples, classes, mistakes, **options)
    unchecked_paths = options.get("unchecked_paths", ())
    return ReportContents(
        Path("images"),
        samples,
        [],
        {"sek": results},
        unchecked_paths=unchecked_paths,
        command=command,
    )


def render_texts(contents):
    """Return the terminal's summary, and the text of the page without its scripts and styles."""
    body = re.search(r"<body>(.*?)<script", render_report(contents), re.DOTALL)[1]
    return format_summary(contents), Markup(body).striptags()


def test_weakest_class_is_judged_by_precision_too():
    samples = build_samples({"bathtub": 44, "other": 335})
    mistakes = {sample.path: "bathtub" for sample in samples[-24:]}
    summary, page_text = render_texts(
        build_evaluated_contents(samples, ["bathtub", "other"], mistakes)
    )
    assert (
        "Weakest classes: bathtub (recall 100.0%, precision 64.7%), "
        "other (recall 92.8%, precision 100.0%)."
    ) in summary
    assert "Weakest classes bathtub recall 100.0%, precision 64.7%" in page_text
    for text in (summary, page_text):
        assert "precision is the share of its predictions" in text


@pytest.mark.parametrize(
    ("mistake_count", "group_size", "is_short"),
    [(0, 1, False), (6, 1, False), (10, 1, True), (10, 10, False)],
)
def test_verdict_says_when_accepted_images_fall_clearly_short(mistake_count, group_size, is_short):
    samples = build_samples({"city": 100, "forest": 100})
    mistakes = {sample.path: "forest" for sample in samples[:mistake_count]}
    groups = {s.path: GroupMembership(str(index // group_size)) for index, s in enumerate(samples)}
    contents = build_evaluated_contents(samples, ["city", "forest"], mistakes, groups=groups)
    for text in render_texts(contents):
        assert ("fall clearly short of the 98% target: 95.0% are right" in text) == is_short
        assert ("before you rely on accepted images" in text) == is_short


def test_score_on_unchecked_labels_is_never_stated_as_accuracy():
    samples = build_samples({"city": 50, "forest": 50}) + build_samples({"city": 5}, "train")
    unchecked_paths = {sample.path for sample in samples[10:]}
    contents = build_evaluated_contents(
        samples, ["city", "forest"], {samples[0].path: "forest"}, unchecked_paths=unchecked_paths
    )
    for text in render_texts(contents):
        assert "accuracy is unknown. It has 99.0% mean-class agreement" in text
        assert "labels of 90 of the 100 test images" in text
        assert "99.0% of those agree with their labels" in text
        assert "Review 95 unchecked labels." in text
        other_text = re.sub(r"accuracy is unknown|accept\.accuracy|not accuracy", "", text)
        assert not re.search(r"(?i)accuracy|are right|images right|expect between", other_text)
    assert "accuracy" not in format_score(contents.best_results)


def test_checked_test_labels_give_accuracy_despite_unchecked_training_labels():
    samples = build_samples({"city": 5, "forest": 5}) + build_samples({"city": 5}, "train")
    contents = build_evaluated_contents(
        samples, ["city", "forest"], {}, unchecked_paths={samples[-1].path}
    )
    for text in render_texts(contents):
        assert "gets 100.0% of test images right" in text
        assert "validation score is agreement" in text


def test_evaluate_reports_missing_classes_and_left_out_images():
    samples = build_samples({"city": 4, "forest": 4, "ocean": 3})
    mistakes = {sample.path: "city" for sample in samples[8:]}
    command = CommandRun("evaluate", Path("model.safetensors"), left_out_count=7)
    contents = build_evaluated_contents(samples, ["attic", "city", "forest"], mistakes, command)
    contents.best_results.metrics["out_of_distribution"][0].update(
        unknown_share=2 / 3, accepted_share=1 / 3
    )
    for text in render_texts(contents):
        assert "gets 100.0% of test images right" in text
        assert "Left out of the score: 7 images that the model was trained on." in text
        assert "no class for 3 images (ocean)" in text
        assert "catches 66.7% of them as unknown, and wrongly accepts 33.3%" in text
        assert "for lack of test images: attic." in text
        assert "Compare" not in text
        assert "by name alone" not in text


def test_evaluate_has_no_score_if_the_model_lacks_every_label():
    samples = build_samples({"ocean": 3})
    command = CommandRun("evaluate", Path("model.safetensors"))
    mistakes = {sample.path: "city" for sample in samples}
    for text in render_texts(
        build_evaluated_contents(samples, ["city", "forest"], mistakes, command)
    ):
        assert "no score, because no test image has one of its classes" in text
        assert "no class for 3 images" in text
        assert "needed for training" not in text


@pytest.mark.parametrize("name", ["train", "evaluate"])
def test_verdict_outside_a_project_names_no_project_file(contents, name):
    command = CommandRun(name, Path("/private/my model.safetensors"))
    corrections = [Correction("city/1.jpg", "test", "lake", "city")]
    summary, page_text = render_texts(
        replace(contents, command=command, applied_corrections=corrections)
    )
    for text in (summary, page_text):
        assert not re.search(r"params\.yaml|dvc|data/|results/|models/|/private", text)
    assert "city/broken.jpg (not an <i>image</i>)" in summary
    assert "scenelab predict 'my model.safetensors'" in page_text


def test_multilabel_verdict_has_its_own_scores_and_notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary, page_text = render_texts(build_multilabel_contents(note="sea: too few positives."))
    assert re.search(r"mAP +95% interval +macro F1", summary)
    assert "Weakest labels: sea (recall 50.0%, precision 66.7%), sunset (recall 100.0%" in summary
    for text in (summary, page_text):
        assert "The mean average precision is" in text
        assert "of those have every label right" in text
        assert "sea: too few positives." in text
        assert "Compare" not in text


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"min_recall": 0.85}, None),  # The recall of 80% is within sampling error of it.
        ({"min_recall": 0.95}, "sea (recall 80.0%, target 95%)"),
        ({"min_precision": 0.95}, "sea (precision 80.0%, target 95%)"),
    ],
)
def test_verdict_names_the_labels_that_clearly_miss_their_targets(rule, expected):
    samples = build_samples({"sea": 50, "none": 10})
    logits = np.array([[-5.0]] * 10 + [[5.0]] * 50)
    info = {"task": "multilabel", "classes": ["sea"], "label_rules": {"sea": rule}}
    results = {"sek": evaluate_logits(samples, logits, info)}
    for text in render_texts(ReportContents(Path("images"), samples, [], results)):
        assert ("Clearly short of the target" in text) == bool(expected)
        assert expected is None or expected in text


def test_verdict_warns_of_a_label_with_no_negative_test_image():
    samples = build_samples({"sea;sun": 2, "sea": 2, "none;?sea": 2})
    info = {"task": "multilabel", "classes": ["sea", "sun"]}
    results = {"sek": evaluate_logits(samples, np.full((6, 2), -5.0), info)}
    for text in render_texts(ReportContents(Path("images"), samples, [], results)):
        assert "No test image is known to lack sea, so" in text


def test_merged_copies_and_unlabelled_images_are_not_reported_as_unused_files():
    samples = build_samples({"sea": 2, "none": 2})
    info = {"task": "multilabel", "classes": ["sea"]}
    results = {"sek": evaluate_logits(samples, np.zeros((4, 1)), info)}
    skipped = [
        SkippedFile("sun/a.jpg", f"{MERGED_COPY_REASON} sea/a.jpg"),
        SkippedFile("sun/b.jpg", "damaged"),
        SkippedFile("c.jpg", "no label"),
    ]
    summary = format_summary(ReportContents(Path("images"), samples, skipped, results))
    assert "See why 1 file went unused." in summary


def test_multilabel_evaluation_reports_a_label_that_the_model_lacks():
    samples = build_samples({"boat;sea": 2, "none": 2})
    info = {"task": "multilabel", "classes": ["sea"]}
    results = {"sek": evaluate_logits(samples, np.array([[5.0], [5], [-5], [-5]]), info)}
    command = CommandRun("evaluate", Path("model.safetensors"))
    for text in render_texts(ReportContents(Path("images"), samples, [], results, command=command)):
        assert "mean average precision is 100.0%" in text
        assert "Not in the score, since the model lacks them: boat." in text
