"""Synthetic inputs for the report's unit and browser tests."""

from collections import defaultdict
from hashlib import sha256
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import numpy as np
from PIL import Image

from scenelab.datasets.manifest import Sample, SkippedFile
from scenelab.evaluation.audit import Finding
from scenelab.evaluation.metrics import evaluate_feature_batches
from scenelab.evaluation.results import EvaluationResults, SamplePrediction
from scenelab.report.contents import ClassEvidence, ReportContents
from scenelab.storage.models import StoredModel

# Text that a page or a spreadsheet must not interpret.
MARKUP_CLASS = '=<b>camp & "site"</script>'
SPECIAL_PATH = "+odd #1, 100%; é?/0.jpg"
TEST_METRICS = (
    "accuracy",
    "mean_class_accuracy",
    "top5_accuracy",
    "calibration_error",
    "accepted_share",
    "accepted_accuracy",
    "unknown_share",
)


def write_sample(root, path, label, split):
    """Write an image whose colour is derived from its path."""
    file = root / path
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (640, 480), tuple(sha256(path.encode()).digest()[:3])).save(file)
    return Sample(path, label, split, sha256(file.read_bytes()).hexdigest())


def build_results(samples, mistakes, extra_classes=(), **metric_overrides):
    """Predict each test label, or `mistakes[path]`, with confidences in descending order."""
    test_samples = [sample for sample in samples if sample.split == "test"]
    classes = sorted({sample.label for sample in samples} | set(extra_classes))
    outcomes, predicted_outcomes = defaultdict(list), defaultdict(list)
    predictions = []
    for index, (path, label, _, digest, *_) in enumerate(test_samples):
        predicted = mistakes.get(path, label)
        confidence = 1 - index / (2 * len(test_samples))
        decision = "accept" if confidence >= 0.6 else "review"
        predictions.append(SamplePrediction(path, digest, label, predicted, confidence, decision))
        outcomes[label].append(predicted == label)
        predicted_outcomes[predicted].append(predicted == label)

    accuracies = {name: fmean(values) for name, values in outcomes.items()}
    precisions = {name: fmean(values) for name, values in predicted_outcomes.items()}
    metrics = {
        **dict.fromkeys([*TEST_METRICS, "validation_accuracy"]),
        "test_images": len(test_samples),
        "skipped_images": 0,
        "interval_95": [],
        "accept": [{"target_accuracy": 0.8, "threshold": 0.6, "note": ""}],
        "per_class": [
            {
                "class": name,
                "test_images": len(outcomes[name]),
                "accuracy": accuracies.get(name),
                "precision": precisions.get(name),
            }
            for name in classes
        ],
    }
    if test_samples:
        score = fmean(accuracies.values())
        metrics |= {
            **dict.fromkeys(["accuracy", "mean_class_accuracy", "validation_accuracy"], score),
            "top5_accuracy": 1.0,
            "calibration_error": 0.01,
            "interval_95": [score - 0.02, min(1, score + 0.02)],
            "accepted_share": 0.75,
            "accepted_accuracy": 0.9,
            "unknown_share": 0.05,
        }
    return EvaluationResults(metrics | metric_overrides, predictions)


def evaluate_predictions(samples, classes, mistakes, **options):
    """Score a multiclass model that confidently predicts each test label, or `mistakes[path]`."""
    predicted = [mistakes.get(s.path, s.label) for s in samples if s.split == "test"]
    logits = 10.0 * (np.array(predicted)[:, None] == np.array(classes))
    return evaluate_logits(samples, logits, {"classes": classes}, **options)


def evaluate_logits(samples, logits, info, **options):
    """Compute real metrics from `logits` [test samples, classes], for a model with `info`."""
    accept = {"target_accuracy": 0.98, "threshold": 0.9, "note": ""}
    model = StoredModel({}, {"validation_accuracy": 0.9, "accept": accept, **info})
    head = SimpleNamespace(compute_logits=lambda features: features)
    return evaluate_feature_batches(model, head, [logits], samples, **options)


def build_multilabel_contents(**rules):
    """Write a dataset in the current directory, and return a multi-label report's inputs.

    `rules` are fields of LabelRule for `sea`. Each label's evidence is all in the first cell.
    """
    root, classes = Path("images"), ["boat", "sea", "sunset"]
    logits_by_label = [
        ("sea", (-4, 4, -4)),
        ("sea;sunset", (-4, -1, 4)),  # A miss of sea.
        ("boat;sea", (4, -3, 2)),  # A more confident miss of sea, and a false positive of sunset.
        ("none", (-4, 1, -4)),  # A false positive of sea.
        ("sea;?sunset", (-4, 4, 4)),  # No mistake, since sunset is not labelled.
        ("sunset", (-4, -4, 4)),
    ]
    labels, logits = zip(*logits_by_label, strict=True)
    samples = [write_sample(root, f"{i}.jpg", label, "test") for i, label in enumerate(labels)]
    samples.append(write_sample(root, "train.jpg", "boat;sunset", "train"))
    info = {"task": "multilabel", "classes": classes, "label_rules": {"sea": rules}}
    results = evaluate_logits(samples, np.array(logits, float), info)
    evidence = {
        "2.jpg": [
            ClassEvidence(classes[index], -1, np.array([logits[2][index] + 1, 0, 0, 0, 0]))
            for index in (2, 1, 0)
        ]
    }
    findings = [Finding("train.jpg", "label", 0.9, "boat;sea;sunset")]
    return ReportContents(root, samples, [], {"sek": results}, evidence, findings)


def build_contents():
    """Write a dataset in the current directory, and return a report's inputs for both methods.

    `lake` has no test image. `attic` has no image, and only SEK has that class.
    """
    root = Path("my images")
    samples = []
    for name in ("city", "forest"):
        for index in range(6):
            split = "test" if index < 4 else "train"
            samples.append(write_sample(root, f"{name}/{index}.jpg", name, split))
    samples.append(write_sample(root, SPECIAL_PATH, MARKUP_CLASS, "test"))
    samples.append(write_sample(root, "lake/0.tif", "lake", "train"))
    write_sample(root, "city/duplicate.jpg", "", "")
    mistakes = {"city/1.jpg": "forest", "city/2.jpg": "forest", "forest/3.jpg": "city"}
    bow_mistakes = mistakes | {"city/0.jpg": MARKUP_CLASS, SPECIAL_PATH: "lake"}
    return ReportContents(
        root,
        samples,
        skipped=[SkippedFile("city/broken.jpg", "not an <i>image</i>")],
        results={
            "sek": build_results(samples, mistakes, ["attic"]),
            "bow": build_results(samples, bow_mistakes),
        },
        evidence={
            "city/1.jpg": [
                ClassEvidence("forest", 1.5, np.array([-0.5, 0.25, 0, 0, 0])),
                ClassEvidence("city", -1, np.array([2, 0.5, 0, 0, -0.5])),
            ]
        },
        findings=[
            Finding("city/duplicate.jpg", "conflict", 1, "", "deleted.jpg"),
            Finding("forest/4.jpg", "label", 0.9, MARKUP_CLASS, ""),
            Finding(SPECIAL_PATH, "label", 0.5, "city", ""),
            Finding("city/5.jpg", "label", 0.4, "lake", ""),
            Finding("city/4.jpg", "copy", 0.01, "", "city/5.jpg"),
        ],
    )
