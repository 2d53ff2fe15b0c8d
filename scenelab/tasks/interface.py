"""The interface of a classification task, and the records that cross it.

A task owns whatever depends on how many labels a sample may have. To add one, implement `Task` in
one module and list it in `registry.TASKS`.

In shapes, N counts samples and C counts classes. `labels` are in the task's own encoding, with
samples on the first axis; other code only indexes that axis.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from scenelab.datasets.manifest import Sample, TrainingSet
from scenelab.params import AcceptParams
from scenelab.storage.models import StoredModel
from scenelab.tasks.decision import Decisions

type Array = Any  # A NumPy array or a torch tensor.


class Targets(NamedTuple):
    """What a method learns to predict for the training samples."""

    classes: list[str]
    labels: np.ndarray  # [N, ...], in the task's encoding.
    indicators: np.ndarray  # bool [N, C]: whether the sample belongs to the class.
    is_labelled: np.ndarray | None = None  # bool [N, C]: whether that is known. None means all.
    prior_logits: np.ndarray | float = 0.0  # [C]: the best logits without seeing the sample.

    @property
    def class_counts(self) -> np.ndarray:
        """The number of samples in each class, [C]."""
        return self.indicators.sum(0)


class Calibration(NamedTuple):
    """A model's calibrated logits are `inverse_temperature * (logits + class_bias)`."""

    validation_score: float | None = None
    inverse_temperature: np.ndarray | float = 1.0  # [C], or one for all classes.
    class_bias: np.ndarray | float = 0.0


class ValidationScores(NamedTuple):
    """Out-of-fold outputs: each sample is scored by weights that were fitted without it."""

    rows: np.ndarray  # [N] row indices in the manifest.
    labels: np.ndarray  # [N, ...]
    logits: np.ndarray  # [N, C], calibrated.
    ood_penalties: np.ndarray  # [N]; below 1 for a sample that is far from the training samples.
    classes: list[str]  # The C classes that have training samples.


class TrainingResult(NamedTuple):
    """What a method's training function returns."""

    model: StoredModel
    curve: list[tuple[float, float]]  # The rows of training.csv.
    held_out: ValidationScores


class SamplePrediction(NamedTuple):
    """A row of predictions.csv."""

    path: str
    sha256: str
    label: str
    predicted: str
    confidence: float
    decision: str = ""  # One of `decision.DECISIONS`. Earlier releases did not record it.
    group: str = ""  # Shared by correlated test samples, and empty for an independent one.
    probabilities: Mapping[str, float] = MappingProxyType({})  # By label, if there may be several.


class TaskEvaluation(NamedTuple):
    """A task's part of metrics.json, and its rows of predictions.csv."""

    scores: dict[str, float | None]  # Scalars, which become columns of DVC's tables.
    details: dict[str, list[Any]]  # Lists, which DVC leaves out of its tables.
    predictions: list[SamplePrediction]


class LabelMargin(NamedTuple):
    """How strongly one sample's logits support its given label."""

    predicted: str
    probability: float  # Of `predicted`.
    rival: str  # The most probable label other than the given one.
    margin: float  # The log-odds of the given label against `rival`.


class PairedComparison(NamedTuple):
    """Two models' scores on the same test samples. Scores and changes are fractions."""

    before: float
    after: float
    change: float
    interval: tuple[float, float]  # The 95% confidence interval of `change`.
    sample_count: int
    fixed_count: int  # Samples that were wrong before and are correct after.
    broken_count: int  # Samples that were correct before and are wrong after.
    class_scores: list[tuple[str, float, float]]  # (class, before, after)

    def is_regression(self, tolerance: float) -> bool:
        """Return whether the score fell by more than `tolerance`, and significantly."""
        return self.change < -tolerance and self.interval[1] < 0


class DecisionPolicy(Protocol):
    """Turns one model's logits into probabilities and decisions."""

    @property
    def note(self) -> str:
        """Why the model accepts no image or may miss its target, or else an empty string."""

    def compute_decisions(self, features: Array, logits: Array, xp: ModuleType = np) -> Decisions:
        """Return each sample's probabilities, decision and out-of-distribution score.

        Args:
            features: The extractor's output [N, ...], for out-of-distribution detection.
            logits: The head's output [N, C].
            xp: The array module: NumPy, or torch for an export.
        """


class Task(Protocol):
    """Targets, stratification, losses, calibration, decisions and metrics of one kind of label.

    Attributes:
        name: The key in the registry, which models store.
        score_key: The key of the headline score in metrics.json.
        score_name: That score's name in running text.
        class_score_key: The key of each class's score in the entries of `per_class`.
    """

    name: str
    score_key: str
    score_name: str
    class_score_key: str

    def encode_targets(self, training: TrainingSet) -> Targets:
        """Return the classes and targets of the training samples, in their order."""

    def compute_sample_weights(self, labels: np.ndarray) -> np.ndarray:
        """Return each sample's weight in a loss, [N]. The weights sum to 1."""

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Return probabilities [N, C] for logits [N, C]."""

    def compute_loss(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
        """Return the negative log-likelihood of `labels`, averaged with `weights` [N]."""

    def compute_factor_loss(
        self, term_logits: np.ndarray, factors: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """Return `compute_loss` of `term_logits @ factors`, and its gradient in the factors.

        `term_logits` is [N, C, terms]. `factors` and the gradient are [terms].
        """

    def compute_torch_loss(
        self, logits: Array, labels: np.ndarray, label_smoothing: float
    ) -> Array:
        """Return the differentiable mean loss of a batch, for a torch tensor of logits [N, C]."""

    def fit_calibration(
        self, logits: np.ndarray, labels: np.ndarray, class_counts: np.ndarray
    ) -> Calibration:
        """Calibrate out-of-fold logits [N, C], given each class's training sample count [C]."""

    def attach_thresholds(self, trained: TrainingResult, settings: AcceptParams) -> StoredModel:
        """Return the model with decision thresholds fitted to its out-of-fold scores."""

    def create_decision_policy(self, model: StoredModel) -> DecisionPolicy:
        """Return the policy that applies the model's stored thresholds."""

    def evaluate_batches(
        self,
        model: StoredModel,
        samples: Sequence[Sample],
        batches: Iterable[tuple[np.ndarray, np.ndarray]],
    ) -> TaskEvaluation:
        """Score a model on test samples. With no samples, scores are None and intervals empty.

        Args:
            model: The model whose classes and thresholds apply.
            samples: The test samples. Those with the same non-empty `group` are correlated.
            batches: Their (features, logits), in the same order.
        """

    def compute_score_interval(
        self, score: float, labels: np.ndarray, groups: Sequence[str] | None = None
    ) -> list[float]:
        """Return the 95% interval of a headline score on `labels`, with each sample's group ID."""

    def compute_label_margin(
        self, logits: np.ndarray, label: str, classes: Sequence[str]
    ) -> LabelMargin:
        """Compare one sample's given label with its logits [C], for the label audit."""

    def compare_predictions(
        self,
        pairs: Sequence[tuple[SamplePrediction, SamplePrediction]],
        current_labels: Collection[str],
    ) -> PairedComparison:
        """Compare two models sample by sample, scoring both against the newer labels.

        Args:
            pairs: The (older, newer) predictions for each image that both were tested on.
            current_labels: Every label in the newer test split. An older label that is not among
                them is taken to have been renamed.
        """

    def is_mistake(self, prediction: SamplePrediction) -> bool:
        """Return whether the prediction disagrees with its label."""

    def format_headline(self, score: float) -> str:
        """Return the report's first sentence, which states the headline score in plain words."""
