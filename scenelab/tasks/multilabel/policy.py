"""From a multi-label model's logits to labels and decisions.

An image is accepted if every one of its labels, present or absent, is expected to be right. In
shapes, N counts samples and C counts labels.
"""

import math
from types import ModuleType

import numpy as np

from scenelab.storage.models import StoredModel
from scenelab.tasks.decision import ACCEPT, REVIEW, UNKNOWN, AcceptanceRule, Decisions
from scenelab.tasks.interface import Array
from scenelab.tasks.multilabel.calibration import apply_sigmoid
from scenelab.tasks.multilabel.encoding import format_label_sets
from scenelab.tasks.multilabel.thresholds import LabelRule
from scenelab.tasks.ood import detect_ood


class MultilabelPolicy:
    """Applies each label's threshold, and the acceptance threshold of the whole label set.

    Attributes:
        rules: Each label's threshold, targets and note, in the order of the model's classes.
        thresholds: The probability from which each label is predicted, [C].
        acceptance: The confidence from which an image is accepted.
        note: Why the model accepts no image or may miss its target, or else an empty string.
    """

    def __init__(self, model: StoredModel) -> None:
        self.model = model
        self.classes: list[str] = model.info["classes"]
        stored_rules = model.info.get("label_rules", {})
        self.rules = [LabelRule(**stored_rules.get(name, {})) for name in self.classes]
        self.thresholds = np.array([rule.threshold for rule in self.rules])
        self.acceptance = AcceptanceRule(**model.info.get("accept", {}))
        self.note = self.acceptance.note
        is_unvalidated = np.isin(self.classes, model.info.get("unvalidated_classes", []))
        self._unvalidated_mask = is_unvalidated.astype(np.float32)

    def select_labels(self, probabilities: np.ndarray) -> np.ndarray:
        """Return whether each of `probabilities` [..., C] reaches its label's threshold."""
        return probabilities >= self.thresholds

    def format_labels(self, probabilities: np.ndarray) -> list[str]:
        """Return each sample's predicted labels as text, such as `sea;sunset` or `none`."""
        return format_label_sets(self.select_labels(probabilities), self.classes)

    def compute_confidences(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the probability [N] that a sample's whole predicted label set is right."""
        return compute_set_confidences(probabilities, self.thresholds)

    def compute_decisions(self, features: Array, logits: Array, xp: ModuleType = np) -> Decisions:
        """Decide each sample. An unknown one keeps its probabilities, so that recall holds."""
        probabilities = apply_sigmoid(logits, xp)
        thresholds = xp.asarray(self.thresholds, dtype=logits.dtype)
        confidences = compute_set_confidences(probabilities, thresholds, xp)
        unvalidated = xp.where(probabilities >= thresholds, xp.asarray(self._unvalidated_mask), 0.0)
        is_validated = unvalidated.sum(-1) < 1
        ood = detect_ood(features, self.model, xp)

        threshold = math.inf if self.acceptance.threshold is None else self.acceptance.threshold
        is_accepted = is_validated & ~ood.is_far & (confidences >= threshold)
        decisions = xp.where(ood.is_unknown, UNKNOWN, xp.where(is_accepted, ACCEPT, REVIEW))
        return Decisions(probabilities, decisions, ood.scores)


def compute_set_confidences(probabilities: Array, thresholds: Array, xp: ModuleType = np) -> Array:
    """Multiply each label's probability of being decided rightly, [N, C] -> [N]."""
    return xp.where(probabilities >= thresholds, probabilities, 1 - probabilities).prod(-1)
