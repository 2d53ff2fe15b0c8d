"""Class names as a term of the logits, for a backbone with a text encoder."""

from collections.abc import Mapping, Sequence

import numpy as np

from scenelab.backbones.registry import get_backbone_spec, list_text_backbones
from scenelab.datasets.label_sets import MULTILABEL
from scenelab.errors import ScenelabError, format_list
from scenelab.methods.sek.label_names import LabelNames
from scenelab.methods.sek.prompts import build_prompts, embed_prompts
from scenelab.methods.sek.terms import Prior, Term
from scenelab.methods.sek.training_data import TrainingData
from scenelab.tasks.ood import normalize_rows

# With more samples a class than this, the zero-shot probabilities are blended towards chance.
FEW_SHOT_SAMPLE_COUNT = 3
# A class with no samples may win at most 0.25 / class_count of the validation samples.
NEW_CLASS_SHARE = 0.25
SIMILARITY_PRIOR_STD = 30
BIAS_PRIOR = Prior(0, 20)


class NameSimilarities:
    """The cosine similarity between each training image and each class's name.

    Attributes:
        classes: The training classes and any others that have a description, sorted.
        has_samples: Whether each of those classes has training samples, bool [classes].
        text_embeddings: [embedding width, classes], at unit length.
        cosines: [samples, classes].
        is_informative: Whether the names predict the training labels better than chance.
    """

    def __init__(self, data: TrainingData, classes: Sequence[str], text_embeddings: np.ndarray):
        self._data = data
        self._logit_scale = get_backbone_spec(data.identity["settings"]["backbone"]).logit_scale
        self.classes = list(classes)
        self.has_samples = np.isin(self.classes, data.targets.classes)
        self.text_embeddings = text_embeddings
        self.cosines = normalize_rows(data.pooled_embeddings) @ text_embeddings

        cosines = self.cosines[:, self.has_samples]
        weights = data.compute_sample_weights(data.all_indices)
        self._mean_cosines = (weights @ cosines).astype(np.float32)
        # Numbers and wrong names score below chance even at a small scale. They are dropped here,
        # because validation would shrink their factor without reaching zero.
        logits = self._logit_scale / 4 * (cosines - self._mean_cosines)
        self.is_informative = data.compute_loss(logits) < data.compute_loss()

    def compute_baseline(self) -> np.ndarray:
        """Return softened probabilities [samples, classes with samples] from the names alone.

        The ridge terms fit their residuals.
        """
        logits = self._logit_scale / 2 * self.cosines[:, self.has_samples]
        sample_count, class_count = logits.shape
        weight = 0.0
        if self.is_informative:
            weight = min(1.0, FEW_SHOT_SAMPLE_COUNT * class_count / sample_count)
        probabilities = self._data.task.compute_probabilities(logits)
        return weight * probabilities + (1 - weight) * self._data.prior_probabilities

    def build_terms(self) -> list[Term]:
        """Return the cosines' term, and a negative bias for names that match every image.

        There are no terms if the names are not informative.
        """
        if not self.is_informative:
            return []
        cosines = self.cosines[:, self.has_samples]
        similarity = Term(
            {"names": self.text_embeddings[:, self.has_samples]},
            cosines,
            Prior(self._logit_scale, SIMILARITY_PRIOR_STD),
        )
        bias_logits = -np.broadcast_to(self._mean_cosines, cosines.shape)
        return [similarity, Term({"b2": -self._mean_cosines}, bias_logits, BIAS_PRIOR)]

    def add_classes_without_samples(
        self, weights: dict[str, np.ndarray], logits: np.ndarray, validation_indices: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Extend the head's weights to the classes that have a name and no samples.

        Such a class's logit is the mean logit of the trained classes, plus its name's margin over
        their mean name. Its bias matches what the best class typically gains from its samples,
        within the limit of NEW_CLASS_SHARE.

        Args:
            weights: `W2`, `b2` and possibly `names`, with the trained classes on the last axis.
            logits: Out-of-fold logits [samples, trained classes].
            validation_indices: The samples that set the bias. If empty, all samples do.
        """
        is_trained = self.has_samples
        if is_trained.all():
            return weights

        def subtract_trained_mean(columns: np.ndarray) -> np.ndarray:
            return self._logit_scale * (columns - columns[:, is_trained].mean(1, keepdims=True))

        rows = validation_indices if len(validation_indices) else slice(None)
        name_margins = subtract_trained_mean(self.cosines[rows])
        best_margins = logits[rows].max(1) - logits[rows].mean(1)
        typical_gain = np.median(best_margins - name_margins[:, is_trained].max(1))
        max_bias = np.quantile(
            best_margins[:, None] - name_margins, NEW_CLASS_SHARE / is_trained.sum(), axis=0
        )
        names = subtract_trained_mean(self.text_embeddings)
        offsets = {"W2": 0, "b2": np.minimum(typical_gain, max_bias), "names": names}

        extended = {}
        for key, weight in {"names": 0 * names[:, is_trained], **weights}.items():
            mean_weight = weight.mean(-1, keepdims=True)
            extended[key] = mean_weight.repeat(len(is_trained), -1) + offsets[key]
            extended[key][..., is_trained] = weight
        return extended


def compute_name_similarities(
    data: TrainingData, descriptions: Mapping[str, str]
) -> NameSimilarities | LabelNames | None:
    """Compare the training images with the class names, or return None without a text encoder.

    Args:
        data: The training samples.
        descriptions: The `classes` parameter: a description, possibly empty, by class name.

    Raises:
        ScenelabError: A described class has no samples, and the backbone has no text encoder.
    """
    backbone = data.identity.get("settings", {}).get("backbone", "")
    if get_backbone_spec(backbone).text_encoder is not None:
        classes = sorted({*data.targets.classes, *descriptions})
        text_embeddings = embed_prompts(build_prompts(classes, descriptions), data.identity)
        names_type = LabelNames if data.task.name == MULTILABEL else NameSimilarities
        return names_type(data, classes, text_embeddings)
    if new_classes := sorted(descriptions.keys() - data.targets.classes):
        raise ScenelabError(
            f"classes: {format_list(new_classes)} can't be learned with no training images, since "
            f"extract.backbone={backbone} has no text encoder. Add images, or set extract.backbone "
            f"to {format_list(list_text_backbones())}"
        )
    return None
