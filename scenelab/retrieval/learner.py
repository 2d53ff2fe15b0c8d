"""Active learning: suggestions, the images to label next, and whether more labels still help.

C counts classes, or the labels of a multi-label task.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from scenelab.datasets.label_sets import MULTILABEL, format_label_set
from scenelab.datasets.labels import get_class_key
from scenelab.methods.sek.pooled import PooledClassifier, fit_pooled_classifier
from scenelab.retrieval.acquisition import select_covering_rows
from scenelab.retrieval.embeddings import EmbeddingTable
from scenelab.retrieval.labels import ImageLabels
from scenelab.retrieval.sampling import TEST_SHARE
from scenelab.tasks.accuracy import compute_wilson_bounds

# A candidate's weight falls by a factor of e over this share of the ranking by uncertainty.
UNCERTAINTY_RANK_SCALE = 0.3
CURVE_GROWTH = 1.5  # The ratio between successive label counts of the learning curve.
MIN_CURVE_LABEL_COUNT = 8
# Labels have stopped helping once the last quarter or more of them changed so few suggestions.
MIN_RECENT_SHARE = 0.25
MAX_PLATEAU_CHANGE = 0.03
MIN_PLATEAU_LABELS_PER_CLASS = 4
STABILITY_SAMPLE_SIZE = 1000

type TrainingSamples = tuple[tuple[int, str], ...]  # Each sample's row and `Sample.label`.


class Suggestion(NamedTuple):
    labels: tuple[str, ...]
    confidence: float  # In a multi-label task, that of the least certain label's decision.
    probabilities: dict[str, float]


class Screen(NamedTuple):
    train_paths: list[str]
    test_paths: list[str]  # To be shown without suggestions, which would bias their labels.


class ScoreEstimate(NamedTuple):
    """The suggestions' quality on the test split."""

    metric: str  # "accuracy", or in a multi-label task "f1": the mean of each image's F1.
    score: float
    interval: tuple[float, float]  # Wilson's 95% interval, which is conservative for F1.
    sample_count: int


class Progress(NamedTuple):
    """How much the latest training labels have changed the classifier."""

    recent_label_count: int
    changed_share: float  # Of the suggestions for a random sample of the images.
    has_plateaued: bool
    curve: list[tuple[int, float]]  # Training label counts and test scores; empty with no tests.


class ActiveLearner:
    """A classifier fitted to the labels so far. Create another when they change. It is thread-safe.

    Args:
        table: The images. A labelled one that isn't embedded yet is left out of the fit.
        task: "multiclass" or "multilabel".
        labels: By image path, oldest first. Those of the test split are never trained on.
        classes: Any further class names. A class with no labels is suggested by its name.

    Attributes:
        classes: All class names, sorted.
        classifier: The fit, or None while the names and labels are too few to tell images apart.

    Raises:
        ScenelabError: If the text encoder is needed and its weights are unavailable.
    """

    def __init__(
        self,
        table: EmbeddingTable,
        task: str,
        labels: Mapping[str, ImageLabels],
        classes: Sequence[str] = (),
    ) -> None:
        self._table = table
        self._task = task
        self._labels = {path: item for path, item in labels.items() if path in table}
        used_names = {name for item in self._labels.values() for name in item.labels}
        spellings = {get_class_key(name): name for name in classes}
        used_keys = set(map(get_class_key, used_names))
        self.classes = sorted(used_names | {spellings[key] for key in spellings.keys() - used_keys})

        samples = []
        for path, item in self._labels.items():
            if item.split != "test" and (row := table.find_embedded_row(path)) is not None:
                is_set = task == MULTILABEL
                text = format_label_set(item.labels, item.unlabelled) if is_set else item.labels[0]
                samples.append((row, text))
        self._samples = tuple(samples)
        self.classifier = self._fit_first_samples(len(samples))

    def suggest_labels(self, paths: Sequence[str]) -> list[Suggestion | None]:
        """Return each image's suggestion, or None if it isn't embedded or classes are too few."""
        rows = {path: self._table.find_embedded_row(path) for path in paths}
        embedded = {path: row for path, row in rows.items() if row is not None}
        classifier = self.classifier
        if classifier is None or not embedded:
            return [None] * len(paths)

        embeddings = self._table.get_embeddings(np.array(list(embedded.values())))
        probabilities = classifier.compute_probabilities(embeddings)
        is_suggested = _decide_labels(classifier, probabilities)
        if self._task == MULTILABEL:
            confidences = np.where(is_suggested, probabilities, 1 - probabilities).min(1)
        else:
            confidences = probabilities.max(1)
        suggestions = {}
        for index, path in enumerate(embedded):
            suggestions[path] = Suggestion(
                tuple(classifier.classes[i] for i in np.flatnonzero(is_suggested[index])),
                float(confidences[index]),
                dict(zip(classifier.classes, probabilities[index].tolist(), strict=True)),
            )
        return [suggestions.get(path) for path in paths]

    def select_next(self, count: int, exclude: Iterable[str] = ()) -> list[str]:
        """Return up to `count` embedded images to label for training, the most useful first.

        None is labelled or in `exclude`, or a near-duplicate of such an image or of another pick.
        Once there is a test split, the images reserved for it come only after all others. Without
        one they aren't held back, since fewer candidates cost about 0.4 points of accuracy.
        """
        rows = self._list_available_rows(exclude)
        if not any(item.split == "test" for item in self._labels.values()):
            return self._get_paths(self._select_training_rows(rows, count))
        is_reserved = self._table.order.is_reserved[rows]
        picks = self._select_training_rows(rows[~is_reserved], count)
        picks += self._select_training_rows(rows[is_reserved], count - len(picks))
        return self._get_paths(picks)

    def select_test(self, count: int, exclude: Iterable[str] = ()) -> list[str]:
        """Return the next `count` images of the random sample, under `select_next`'s exclusions."""
        rows = self._list_available_rows(exclude)
        return self._get_paths(rows[self._table.order.is_reserved[rows]][:count])

    def select_screen(self, count: int, exclude: Iterable[str] = ()) -> Screen:
        """Return up to `count` images, split so that about TEST_SHARE of all labels are tests."""
        rows = self._list_available_rows(exclude)
        is_reserved = self._table.order.is_reserved[rows]
        labelled_test_count = sum(item.split == "test" for item in self._labels.values())
        deficit = round(TEST_SHARE * (len(self._labels) + count)) - labelled_test_count
        test_count = min(max(deficit, 0), count // 2, int(np.count_nonzero(is_reserved)))
        train_rows = self._select_training_rows(rows[~is_reserved], count - test_count)
        test_rows = rows[is_reserved][: count - len(train_rows)]
        return Screen(self._get_paths(train_rows), self._get_paths(test_rows))

    def estimate_score(self) -> ScoreEstimate | None:
        """Score the suggestions on the test split, or return None if that isn't possible yet."""
        if self.classifier is None or not self._test_labels:
            return None
        score, sample_count = self._score_on_test_split(self.classifier), len(self._test_labels)
        low, high = compute_wilson_bounds(score, sample_count)
        metric = "f1" if self._task == MULTILABEL else "accuracy"
        return ScoreEstimate(metric, score, (low, high), sample_count)

    def measure_progress(self) -> Progress | None:
        """Compare the classifier with those of earlier labels, or return None with too few.

        A test split of tens of images can't show a gain of a few points. The share of suggestions
        that change needs no labels, and bounds the change in accuracy.
        """
        label_count = len(self._samples)
        classifiers = {}
        count = MIN_CURVE_LABEL_COUNT
        while count <= (1 - MIN_RECENT_SHARE) * label_count:
            if (classifier := self._fit_first_samples(count)) is not None:
                classifiers[count] = classifier
            count = round(CURVE_GROWTH * count)
        if self.classifier is None or not classifiers:
            return None

        earlier_count = max(classifiers)
        changed_share = self._measure_change(classifiers[earlier_count], self.classifier)
        has_enough_labels = label_count >= MIN_PLATEAU_LABELS_PER_CLASS * len(self.classes)
        classifiers[label_count] = self.classifier
        curve = []
        if self._test_labels:
            curve = [(n, self._score_on_test_split(fit)) for n, fit in classifiers.items()]
        has_plateaued = has_enough_labels and changed_share <= MAX_PLATEAU_CHANGE
        return Progress(label_count - earlier_count, changed_share, has_plateaued, curve)

    @cached_property
    def _test_labels(self) -> dict[int, ImageLabels]:
        """By row, with one image of each near-duplicate cluster that has no training image."""
        representatives = self._table.order.representatives
        used_clusters = {representatives[row] for row, _ in self._samples}
        labels = {}
        for path, item in self._labels.items():
            row = self._table.find_embedded_row(path) if item.split == "test" else None
            if row is not None and representatives[row] not in used_clusters:
                used_clusters.add(representatives[row])
                labels[row] = item
        return labels

    def _fit_first_samples(self, count: int) -> PooledClassifier | None:
        return _fit_classifier(self._table, self._task, tuple(self.classes), self._samples[:count])

    def _get_paths(self, rows: Iterable[int]) -> list[str]:
        return [self._table.paths[row] for row in rows]

    def _list_available_rows(self, exclude: Iterable[str]) -> np.ndarray:
        rows = self._table.order.list_available_rows([*self._labels, *exclude])
        return rows[self._table.is_embedded[rows]]

    def _select_training_rows(self, rows: np.ndarray, count: int) -> list[int]:
        if count <= 0 or not len(rows):
            return []
        weights = np.ones(len(rows))
        if self.classifier is not None and self._samples:
            batches = self._table.iter_embeddings(rows)
            margins = np.concatenate([_compute_margins(self.classifier, b) for b in batches])
            ranks = margins.argsort(kind="stable").argsort()
            weights = np.exp(-ranks / (UNCERTAINTY_RANK_SCALE * len(rows)))
        labelled_rows = np.array([row for row, _ in self._samples], int)
        return select_covering_rows(self._table, rows, weights, labelled_rows, count)

    def _predict_label_sets(self, classifier: PooledClassifier, rows: np.ndarray) -> list[set[str]]:
        probabilities = classifier.compute_probabilities(self._table.get_embeddings(rows))
        names = np.array(classifier.classes, object)
        return [set(names[mask]) for mask in _decide_labels(classifier, probabilities)]

    def _score_on_test_split(self, classifier: PooledClassifier) -> float:
        predictions = self._predict_label_sets(classifier, np.array(list(self._test_labels)))
        scores = [
            _compute_f1(predicted - set(item.unlabelled), set(item.labels))
            for predicted, item in zip(predictions, self._test_labels.values(), strict=True)
        ]
        return float(np.mean(scores))

    def _measure_change(self, before: PooledClassifier, after: PooledClassifier) -> float:
        rows = self._table.order.list_available_rows()
        rows = rows[self._table.is_embedded[rows]][:STABILITY_SAMPLE_SIZE]
        predictions = [self._predict_label_sets(classifier, rows) for classifier in (before, after)]
        return 1 - float(np.mean(list(map(_compute_f1, *predictions))))


# The learning curve's fits, and the last one if no label has changed, serve the next learner too.
@lru_cache(32)
def _fit_classifier(
    table: EmbeddingTable, task: str, classes: tuple[str, ...], samples: TrainingSamples
) -> PooledClassifier | None:
    """Return None if the names and labels can't tell anything apart yet."""
    labels = [label for _, label in samples]
    if not table.has_text_encoder:
        classes = ()
        if len(set(labels)) < 2:
            return None
    elif len(classes) < (1 if task == MULTILABEL else 2):
        return None
    embeddings = table.get_embeddings(np.array([row for row, _ in samples], int))
    return fit_pooled_classifier(embeddings, labels, table.identity, task, classes)


def _decide_labels(classifier: PooledClassifier, probabilities: np.ndarray) -> np.ndarray:
    """Return which labels are suggested, bool [N, C], given their `probabilities` [N, C]."""
    if classifier.thresholds is not None:
        return probabilities >= classifier.thresholds
    return probabilities.argmax(1)[:, None] == np.arange(probabilities.shape[1])


def _compute_margins(classifier: PooledClassifier, embeddings: np.ndarray) -> np.ndarray:
    """Return a value [N] that is lower for the images that `classifier` is less certain of."""
    if classifier.thresholds is not None:
        probabilities = classifier.compute_probabilities(embeddings)
        return -np.minimum(probabilities, 1 - probabilities).sum(1)  # The expected errors.
    second, best = np.partition(classifier.compute_logits(embeddings), -2)[:, -2:].T
    return best - second


def _compute_f1(first: set[str], second: set[str]) -> float:
    """For two sets of one class each, it is 1 if they are equal and otherwise 0."""
    return 1.0 if first == second else 2 * len(first & second) / (len(first) + len(second))
