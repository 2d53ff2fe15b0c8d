"""Label names as a term of a multi-label model's logits, in which each label stands alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scenelab.backbones.registry import get_backbone_spec
from scenelab.methods.sek.prompts import embed_prompts
from scenelab.methods.sek.terms import Prior, Term
from scenelab.methods.sek.training_data import TrainingData
from scenelab.tasks.ood import normalize_rows

# Some images are similar to every text. Subtracting this prompt's similarity removes that part.
NEUTRAL_PROMPT = "something"
ZERO_SHOT_BIAS = -1.0  # The logit of a name that fits an image as well as NEUTRAL_PROMPT does.
SIMILARITY_PRIOR_STD = 30


def build_zero_shot_weights(
    text_embeddings: np.ndarray, identity: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Return `names` [E, labels] and `b2` [labels], which score each label by its name alone.

    Args:
        text_embeddings: The labels' unit-length text embeddings, [E, labels].
        identity: The extractor's identity, which names the backbone.
    """
    logit_scale = get_backbone_spec(identity["settings"]["backbone"]).logit_scale
    names = logit_scale * (text_embeddings - embed_prompts([NEUTRAL_PROMPT], identity))
    return {"names": names, "b2": np.full(names.shape[1], ZERO_SHOT_BIAS, np.float32)}


class LabelNames:
    """The multi-label counterpart of `names.NameSimilarities`, with the same interface."""

    def __init__(self, data: TrainingData, classes: Sequence[str], text_embeddings: np.ndarray):
        self._data = data
        self.classes = list(classes)
        self.text_embeddings = text_embeddings
        self._has_samples = np.isin(self.classes, data.targets.classes)
        self._logit_scale = get_backbone_spec(data.identity["settings"]["backbone"]).logit_scale

    def compute_baseline(self) -> np.ndarray:
        """Return the probabilities whose residuals the ridge terms fit: each label's prevalence."""
        return self._data.prior_probabilities

    def build_terms(self) -> list[Term]:
        """Return the term of the centred cosines, unless they predict worse than chance."""
        data, names = self._data, self.text_embeddings[:, self._has_samples]
        # Each name is contrasted with the mean of the other names and the neutral prompt.
        total = names.sum(1, keepdims=True) + embed_prompts([NEUTRAL_PROMPT], data.identity)
        names = names - (total - names) / names.shape[1]
        cosines = normalize_rows(data.pooled_embeddings) @ names
        mean_cosines = cosines.mean(0)
        cosines -= mean_cosines
        if data.compute_loss(self._logit_scale / 8 * cosines) >= data.compute_loss():
            return []
        prior = Prior(self._logit_scale / 2, SIMILARITY_PRIOR_STD)
        return [Term({"names": names, "b2": -mean_cosines}, cosines, prior)]

    def add_classes_without_samples(
        self, weights: dict[str, np.ndarray], logits: np.ndarray, validation_indices: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Extend the head's weights with zero-shot ones, for the labels that have no positives."""
        if self._has_samples.all():
            return weights
        extended = build_zero_shot_weights(self.text_embeddings, self._data.identity)
        extended["W2"] = np.zeros((len(weights["W2"]), len(self.classes)), np.float32)
        for key, array in extended.items():
            array[..., self._has_samples] = weights.get(key, 0)
        return extended
