"""The multi-label task. `interface.Task` documents each method.

`labels` are int8 [N, C], in the encoding of `encoding.py`. Losses are summed over the labels.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress

import numpy as np

from scenelab.datasets.label_sets import MULTILABEL, NO_LABELS, format_label_set, parse_label_set
from scenelab.datasets.manifest import Sample, TrainingSet
from scenelab.errors import ScenelabError
from scenelab.params import AcceptParams
from scenelab.storage.models import StoredModel
from scenelab.tasks.decision import build_acceptance_info, fit_acceptance_rule
from scenelab.tasks.interface import (
    Array,
    Calibration,
    LabelMargin,
    PairedComparison,
    SamplePrediction,
    Targets,
    TaskEvaluation,
    TrainingResult,
    ValidationScores,
)
from scenelab.tasks.multilabel.calibration import (
    apply_sigmoid,
    compute_cell_losses,
    compute_cell_residuals,
    compute_log_odds,
    fit_biases,
    fit_platt_scaling,
)
from scenelab.tasks.multilabel.comparison import compare_label_sets
from scenelab.tasks.multilabel.encoding import (
    ABSENT,
    PRESENT,
    UNLABELLED,
    encode_label_sets,
    find_exact_matches,
)
from scenelab.tasks.multilabel.intervals import compute_interval_without_scores
from scenelab.tasks.multilabel.metrics import evaluate_policy
from scenelab.tasks.multilabel.policy import MultilabelPolicy, compute_set_confidences
from scenelab.tasks.multilabel.ranking import compute_average_precisions, rank_samples
from scenelab.tasks.multilabel.thresholds import ZERO_SHOT_THRESHOLD, LabelRule, fit_label_rule


class MultilabelTask:
    """Implements `interface.Task` for samples with any number of labels."""

    name = MULTILABEL
    score_key = "mean_average_precision"
    score_name = "mean average precision"
    class_score_key = "average_precision"

    def encode_targets(self, training: TrainingSet) -> Targets:
        classes = list_present_labels(training.classes)
        labels = encode_label_sets(training.classes, classes)[training.labels]
        if not classes or not (labels == ABSENT).any():
            raise ScenelabError(
                "task=multilabel needs training images with a label and images without it; add "
                f"both kinds, and label an image that has no label as {NO_LABELS!r}"
            )
        return Targets(
            classes, labels, labels == PRESENT, labels != UNLABELLED, compute_log_odds(labels)
        )

    def compute_sample_weights(self, labels: np.ndarray) -> np.ndarray:
        return np.full(len(labels), 1 / len(labels))

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return apply_sigmoid(logits)

    def compute_loss(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
        return float(weights @ compute_cell_losses(logits, labels).sum(1))

    def compute_factor_loss(
        self, term_logits: np.ndarray, factors: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        # Each label's bias is at its optimum, so it adds nothing to the gradient in the factors.
        logits = np.tensordot(term_logits, factors, 1)
        biases, penalty = fit_biases(logits, labels)
        logits += biases
        residuals = weights[:, None] * compute_cell_residuals(logits, labels)
        loss = self.compute_loss(logits, labels, weights) + penalty / len(labels)
        return loss, np.tensordot(residuals, term_logits, 2)

    def compute_torch_loss(
        self, logits: Array, labels: np.ndarray, label_smoothing: float
    ) -> Array:
        import torch

        # The logits are centred on the batch, so the targets are too. Otherwise a rare label's
        # labelled cells would all be pushed down, and its unlabelled ones up.
        is_labelled = labels != UNLABELLED
        deviations = (labels == PRESENT) - (labels == PRESENT).sum(0) / is_labelled.sum(0).clip(1)
        targets = torch.from_numpy(0.5 + (1 - label_smoothing) * deviations).float()
        return torch.nn.functional.binary_cross_entropy_with_logits(
            logits, targets.clip(0, 1), torch.from_numpy(is_labelled).float(), reduction="sum"
        ) / len(labels)

    def fit_calibration(
        self, logits: np.ndarray, labels: np.ndarray, class_counts: np.ndarray
    ) -> Calibration:
        inverse_temperatures, biases = fit_platt_scaling(logits, labels)
        score = compute_average_precisions(logits, labels).mean
        return Calibration(score, inverse_temperatures, biases / inverse_temperatures)

    def attach_thresholds(self, trained: TrainingResult, settings: AcceptParams) -> StoredModel:
        model, held_out = trained.model, trained.held_out
        probabilities = apply_sigmoid(held_out.logits.astype(np.float64))
        rules = _fit_label_rules(model.info["classes"], probabilities, held_out, settings)
        thresholds = np.array([rules[name].threshold for name in held_out.classes])
        confidences = compute_set_confidences(probabilities, thresholds)
        is_correct = find_exact_matches(probabilities >= thresholds, held_out.labels)
        in_distribution = held_out.ood_penalties == 1
        is_usable = in_distribution & (held_out.labels != UNLABELLED).any(1)
        rule = fit_acceptance_rule(confidences[is_usable], is_correct[is_usable], settings.accuracy)
        validated = set(compress(held_out.classes, (held_out.labels == PRESENT).any(0)))
        info = {
            **build_acceptance_info(rule, confidences * in_distribution),
            "label_rules": {name: label_rule._asdict() for name, label_rule in rules.items()},
            "unvalidated_classes": sorted(rules.keys() - validated),
        }
        return StoredModel(model.arrays, model.info | info)

    def create_decision_policy(self, model: StoredModel) -> MultilabelPolicy:
        return MultilabelPolicy(model)

    def evaluate_batches(
        self,
        model: StoredModel,
        samples: Sequence[Sample],
        batches: Iterable[tuple[np.ndarray, np.ndarray]],
    ) -> TaskEvaluation:
        return evaluate_policy(MultilabelPolicy(model), samples, batches)

    def compute_score_interval(
        self, score: float, labels: np.ndarray, groups: Sequence[str] | None = None
    ) -> list[float]:
        return compute_interval_without_scores(score, labels, groups)

    def compute_label_margin(
        self, logits: np.ndarray, label: str, classes: Sequence[str]
    ) -> LabelMargin:
        """The rival is the given label set, with its least probable labelled cell reversed."""
        present, unlabelled = parse_label_set(label)
        margins = -logits
        for index, name in enumerate(classes):
            if name in present:
                margins[index] = logits[index]
            elif name in unlabelled:
                margins[index] = np.inf
        worst = int(margins.argmin())
        return LabelMargin(
            predicted=format_label_set(compress(classes, logits > 0)),
            probability=float(apply_sigmoid(np.abs(logits)).prod()),
            rival=format_label_set({*present} ^ {classes[worst]}, unlabelled),
            margin=float(margins[worst]),
        )

    def compare_predictions(
        self,
        pairs: Sequence[tuple[SamplePrediction, SamplePrediction]],
        current_labels: Collection[str],
    ) -> PairedComparison:
        return compare_label_sets(pairs, current_labels)

    def is_mistake(self, prediction: SamplePrediction) -> bool:
        present, unlabelled = parse_label_set(prediction.label)
        predicted = set(parse_label_set(prediction.predicted).present).difference(unlabelled)
        return predicted != prediction.probabilities.keys() & present

    def format_headline(self, score: float) -> str:
        return f"The mean average precision is {score:.1%}."


def list_present_labels(texts: Iterable[str]) -> list[str]:
    """Return the sorted labels that are present in any of the label-set `texts`."""
    return sorted({name for text in texts for name in parse_label_set(text).present})


def _fit_label_rules(
    classes: Sequence[str],
    probabilities: np.ndarray,
    held_out: ValidationScores,
    settings: AcceptParams,
) -> dict[str, LabelRule]:
    """Return the rule of each of `classes`. `probabilities` are those of `held_out`."""
    min_recalls, min_precisions = settings.resolve_targets(classes)
    rules = {}
    for name in classes:
        minimums = min_recalls.get(name), min_precisions.get(name)
        if name in held_out.classes:
            index = held_out.classes.index(name)
            ranking = rank_samples(probabilities[:, index], held_out.labels[:, index])
            rules[name] = fit_label_rule(name, ranking, *minimums)
        else:
            note = (
                f"{name}: no training image has the label, so it is scored by its name alone and "
                "its threshold is not validated; add training images."
            )
            rules[name] = LabelRule(ZERO_SHOT_THRESHOLD, *minimums, note)
    return rules
