"""The multiclass task: exactly one label a sample, a softmax, and mean-class accuracy.

`labels` are class indices [N]. `interface.Task` documents each method.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from scenelab.datasets.manifest import Sample, TrainingSet
from scenelab.params import AcceptParams
from scenelab.storage.models import StoredModel
from scenelab.tasks.accuracy import (
    compare_mean_class_accuracies,
    compute_accuracy_interval,
    compute_balanced_weights,
    compute_mean_class_accuracy,
    compute_wilson_interval,
)
from scenelab.tasks.calibration import compute_calibration_error, fit_softmax_calibration
from scenelab.tasks.decision import (
    ACCEPT,
    DECISIONS,
    REVIEW,
    UNKNOWN,
    AcceptanceRule,
    Decisions,
    build_acceptance_info,
    fit_acceptance_rule,
)
from scenelab.tasks.interface import (
    Array,
    Calibration,
    LabelMargin,
    PairedComparison,
    SamplePrediction,
    Targets,
    TaskEvaluation,
    TrainingResult,
)
from scenelab.tasks.ood import detect_ood
from scenelab.tasks.probabilities import compute_cross_entropy, log_softmax, select_top_classes


class MulticlassPolicy:
    """Accepts the most probable class if its confidence reaches the model's threshold."""

    def __init__(self, model: StoredModel) -> None:
        self.model = model
        self.acceptance = AcceptanceRule(**model.info.get("accept", {}))
        self.note = self.acceptance.note
        classes = model.info["classes"]
        # The masks are float32 because some ONNX runtimes reject operators on boolean tensors.
        is_unvalidated = np.isin(classes, model.info.get("unvalidated_classes", []))
        self._validated_mask = (~is_unvalidated).astype(np.float32)
        # The mean of one sample is no prototype: the class's own images would be far from it.
        counts = model.info.get("training_counts", {})
        is_zero_shot = "prompts" in model.info and not counts  # Its names are its prototypes.
        has_prototype = [is_zero_shot or counts.get(name, 0) > 1 for name in classes]
        self._prototype_mask = np.array(has_prototype, np.float32)

    def compute_decisions(self, features: Array, logits: Array, xp: ModuleType = np) -> Decisions:
        """Decide each sample. An unknown sample's probabilities sum to its OOD penalty, not 1."""
        predicted = logits.argmax(-1)
        is_validated = xp.asarray(self._validated_mask)[predicted] > 0
        has_prototype = xp.asarray(self._prototype_mask)[predicted] > 0
        ood = detect_ood(features, self.model, xp)
        is_unknown = has_prototype & ood.is_unknown

        relative_odds = xp.exp(logits - xp.amax(logits, -1)[:, None])
        confidence = xp.where(is_unknown, ood.penalties, 1.0) / relative_odds.sum(-1)
        threshold = math.inf if self.acceptance.threshold is None else self.acceptance.threshold
        is_accepted = is_validated & ~ood.is_far & (confidence >= threshold)
        decisions = xp.where(is_unknown, UNKNOWN, xp.where(is_accepted, ACCEPT, REVIEW))
        return Decisions(relative_odds * confidence[:, None], decisions, ood.scores)


class MulticlassTask:
    """Implements `interface.Task` for samples that belong to exactly one class."""

    name = "multiclass"
    score_key = "mean_class_accuracy"
    score_name = "mean-class accuracy"
    class_score_key = "accuracy"

    def encode_targets(self, training: TrainingSet) -> Targets:
        indicators = training.labels[:, None] == np.arange(len(training.classes))
        return Targets(training.classes, training.labels, indicators)

    def compute_sample_weights(self, labels: np.ndarray) -> np.ndarray:
        return compute_balanced_weights(labels)

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(log_softmax(logits))

    def compute_loss(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
        return compute_cross_entropy(log_softmax(logits), labels, weights)

    def compute_factor_loss(
        self, term_logits: np.ndarray, factors: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(term_logits @ factors)
        expected = np.tensordot(weights[:, None] * np.exp(log_probabilities), term_logits, 2)
        observed = weights @ term_logits[np.arange(len(labels)), labels]
        return compute_cross_entropy(log_probabilities, labels, weights), expected - observed

    def compute_torch_loss(
        self, logits: Array, labels: np.ndarray, label_smoothing: float
    ) -> Array:
        import torch

        return torch.nn.functional.cross_entropy(
            logits, torch.from_numpy(labels), label_smoothing=label_smoothing
        )

    def fit_calibration(
        self, logits: np.ndarray, labels: np.ndarray, class_counts: np.ndarray
    ) -> Calibration:
        inverse_temperature, class_bias = fit_softmax_calibration(logits, labels, class_counts)
        score = compute_mean_class_accuracy(labels, (logits + class_bias).argmax(1))
        return Calibration(score, inverse_temperature, class_bias)

    def attach_thresholds(self, trained: TrainingResult, settings: AcceptParams) -> StoredModel:
        model, held_out = trained.model, trained.held_out
        confidences = np.exp(log_softmax(held_out.logits.astype(np.float64)).max(1))
        is_correct = held_out.logits.argmax(1) == held_out.labels
        in_distribution = held_out.ood_penalties == 1
        rule = fit_acceptance_rule(
            confidences[in_distribution], is_correct[in_distribution], settings.accuracy
        )
        validated_classes = {held_out.classes[label] for label in held_out.labels}
        thresholds = {
            **build_acceptance_info(rule, confidences * in_distribution),
            "unvalidated_classes": sorted(set(model.info["classes"]) - validated_classes),
        }
        return StoredModel(model.arrays, model.info | thresholds)

    def create_decision_policy(self, model: StoredModel) -> MulticlassPolicy:
        return MulticlassPolicy(model)

    def evaluate_batches(
        self,
        model: StoredModel,
        samples: Sequence[Sample],
        batches: Iterable[tuple[np.ndarray, np.ndarray]],
    ) -> TaskEvaluation:
        classes = model.info["classes"]
        policy = MulticlassPolicy(model)
        top_classes, confidences, decisions = _predict_batches(policy, batches)
        predictions = [
            SamplePrediction(
                sample.path,
                sample.sha256,
                sample.label,
                classes[index],
                round(confidence, 6),
                DECISIONS[decision],
                sample.group,
            )
            for sample, index, confidence, decision in zip(
                samples, top_classes[:, 0], confidences.tolist(), decisions, strict=True
            )
        ]

        class_indices = {name: index for index, name in enumerate(classes)}
        labels = np.array([class_indices.get(sample.label, -1) for sample in samples], int)
        groups = np.array([sample.group for sample in samples], object)
        is_scored = labels >= 0  # The other samples have a label that the model lacks.
        labels, groups, top_classes, confidences, decisions = (
            values[is_scored] for values in (labels, groups, top_classes, confidences, decisions)
        )
        predicted = top_classes[:, 0]
        is_correct = predicted == labels
        is_accepted = decisions == ACCEPT

        score, calibration_error = None, None
        if len(labels):
            score = compute_mean_class_accuracy(labels, predicted)
            calibration_error = round(compute_calibration_error(confidences, is_correct), 6)
        scores = {
            "accuracy": _compute_rate(is_correct),
            "mean_class_accuracy": score,
            "top5_accuracy": _compute_rate((top_classes == labels[:, None]).any(1)),
            "validation_accuracy": model.info["validation_accuracy"],
            "calibration_error": calibration_error,
            "accepted_share": _compute_rate(is_accepted),
            "accepted_accuracy": _compute_rate(is_correct[is_accepted]),
            "unknown_share": _compute_rate(decisions == UNKNOWN),
            "test_images": len(labels),
        }
        details: dict[str, list[Any]] = {
            "interval_95": compute_accuracy_interval(is_correct, groups.tolist(), labels),
            "accepted_interval_95": compute_accuracy_interval(
                is_correct[is_accepted], groups[is_accepted].tolist()
            ),
            "accept": [policy.acceptance._asdict()],
            "per_class": _compute_class_metrics(classes, labels, predicted),
        }
        return TaskEvaluation(scores, details, predictions)

    def compute_score_interval(
        self, score: float, labels: np.ndarray, groups: Sequence[str] | None = None
    ) -> list[float]:
        return compute_wilson_interval(score, labels, groups)

    def compute_label_margin(
        self, logits: np.ndarray, label: str, classes: Sequence[str]
    ) -> LabelMargin:
        log_probabilities = log_softmax(logits)
        best, second = np.argsort(-log_probabilities, kind="stable")[:2]
        given = best if classes[best] == label else classes.index(label)
        rival = second if best == given else best
        margin = log_probabilities[given] - log_probabilities[rival]
        return LabelMargin(classes[best], np.exp(log_probabilities[best]), classes[rival], margin)

    def compare_predictions(
        self,
        pairs: Sequence[tuple[SamplePrediction, SamplePrediction]],
        current_labels: Collection[str],
    ) -> PairedComparison:
        # Otherwise the older model would score 0 on a renamed class, and hide a regression.
        new_names = _find_renamed_classes(pairs, current_labels)
        labels = np.array([new.label for _, new in pairs])
        before = np.array([new_names.get(old.predicted, old.predicted) for old, _ in pairs])
        after = np.array([new.predicted for _, new in pairs])
        groups = [new.group for _, new in pairs]
        return compare_mean_class_accuracies(labels, before == labels, after == labels, groups)

    def is_mistake(self, prediction: SamplePrediction) -> bool:
        return prediction.predicted != prediction.label

    def format_headline(self, score: float) -> str:
        return f"The model gets {score:.1%} of test images right, averaged over the classes."


def _predict_batches(
    policy: MulticlassPolicy, batches: Iterable[tuple[np.ndarray, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the top classes [N, up to 5], confidences [N] and decision indices [N]."""
    top_classes, confidences, decisions = [], [], []
    for features, logits in batches:
        probabilities, batch_decisions, _ = policy.compute_decisions(features, logits)
        top_classes.append(select_top_classes(logits, 5))
        confidences.append(probabilities.max(1))
        decisions.append(batch_decisions)
    if not decisions:
        return np.empty((0, 1), int), np.empty(0), np.empty(0, int)
    return np.concatenate(top_classes), np.concatenate(confidences), np.concatenate(decisions)


def _compute_rate(flags: np.ndarray) -> float | None:
    """Return the fraction of `flags` that are true, or None if there are none."""
    return float(flags.mean()) if len(flags) else None


def _compute_class_metrics(
    classes: Sequence[str], labels: np.ndarray, predicted: np.ndarray
) -> list[dict[str, Any]]:
    is_correct = predicted == labels
    return [
        {
            "class": name,
            "test_images": int((labels == index).sum()),
            "accuracy": _compute_rate(is_correct[labels == index]),
            "precision": _compute_rate(is_correct[predicted == index]),
        }
        for index, name in enumerate(classes)
    ]


def _find_renamed_classes(
    pairs: Sequence[tuple[SamplePrediction, SamplePrediction]], current_labels: Collection[str]
) -> dict[str, str]:
    """Map each older label that no longer exists to the most common new label of its samples."""
    new_labels = defaultdict(list)
    for old, new in pairs:
        if old.label not in current_labels:
            new_labels[old.label].append(new.label)
    return {name: max(sorted(set(labels)), key=labels.count) for name, labels in new_labels.items()}
