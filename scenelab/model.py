"""A trained model, which classifies images from its own file and the backbone's weights."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from scenelab.backbones.registry import get_pooled_embedding_slice
from scenelab.datasets.label_sets import MULTILABEL
from scenelab.datasets.walk import find_images
from scenelab.errors import ScenelabError
from scenelab.extraction.extractor import FeatureResult
from scenelab.extraction.feature_cache import Retention
from scenelab.extraction.on_demand import OnDemandFeatures
from scenelab.extraction.sources import Images, count_sources, wrap_single_source
from scenelab.files import expand_user
from scenelab.images import ImageSource, UnreadableImageError
from scenelab.methods.registry import load_extractor, load_head
from scenelab.methods.sek.head import SekHead, select_pooled_embeddings
from scenelab.parallel import limit_blas_to_one_thread
from scenelab.params import ExtractParams
from scenelab.storage.models import StoredModel, read_model
from scenelab.tasks.decision import DECISIONS
from scenelab.tasks.ood import has_ood_detector, normalize_rows
from scenelab.tasks.probabilities import select_top_classes
from scenelab.tasks.registry import get_model_task

if TYPE_CHECKING:
    from scenelab.methods.sek.network import SekNetwork
    from scenelab.tasks.multilabel.policy import MultilabelPolicy


@dataclass(frozen=True)
class Prediction:
    """The result for one image.

    Attributes:
        label: The most probable class, or None if the image can't be read. For a multi-label
            model it is `labels` joined by `;`, or `none`.
        confidence: The calibrated probability of `label`.
        top: The most probable classes, as (label, confidence), best first.
        error: Why the image can't be read, or None.
        evidence: With `explain`, each pyramid cell's contribution to the logit of `top[0]`.
        decision: `accept`, `review` or `unknown`.
        path: The image's file, or None if it was not given by its path.
        ood_score: The out-of-distribution score. Higher is further from the training images. It is
            None if the model has no out-of-distribution detector.
        labels: For a multi-label model, the labels above their thresholds, best first.
        probabilities: For a multi-label model, every label's probability.
        label_evidence: For a multi-label model with `explain`, the `evidence` for every label.
    """

    label: str | None
    confidence: float
    top: list[tuple[str, float]]
    error: str | None = None
    evidence: np.ndarray | None = field(default=None, repr=False, compare=False)
    decision: str | None = None
    path: Path | None = field(default=None, compare=False)
    ood_score: float | None = None
    labels: list[str] | None = None
    probabilities: dict[str, float] | None = field(default=None, repr=False)
    label_evidence: dict[str, np.ndarray] | None = field(default=None, repr=False, compare=False)


class Model:
    """The classifier stored at `path`. It is thread-safe, and can be pickled.

    Args:
        path: A model file, such as `models/sek.safetensors`.
        cache_features: Whether to use the feature cache, and add new files' features to it.

    Attributes:
        stored: The file's arrays and metadata.
        method: `sek` or `bow`.
        task: `multiclass` or `multilabel`.
        classes: The class names, in the order of the logits.
        white_level: The 16-bit sample value that is read as white, or None to estimate it from
            each image.

    Raises:
        ScenelabError: If the file is missing, damaged, or not a classifier.
    """

    def __init__(self, path: str | os.PathLike[str], *, cache_features: bool = True) -> None:
        self.path: Path | None = expand_user(path)
        stored = read_model(self.path)
        if "method" not in stored.info:
            raise ScenelabError(f"{path} is a vocabulary, not a classifier; use bow.safetensors")
        self._initialize_attributes(
            stored, "prediction" if cache_features else None, cache_pixels=False
        )

    @classmethod
    def from_stored(cls, stored: StoredModel, *, cache_pixels: bool = False) -> Self:
        """Return a model that has no file. `cache_pixels` is as for `OnDemandFeatures`."""
        model = cls.__new__(cls)
        model.path = None
        model._initialize_attributes(stored, "prediction", cache_pixels=cache_pixels)
        return model

    def _initialize_attributes(
        self, stored: StoredModel, retention: Retention | None, *, cache_pixels: bool
    ) -> None:
        self.stored, info = stored, stored.info
        self.method: str = info["method"]
        self.classes: list[str] = info["classes"]
        self.white_level: int | None = info["extractor"].get("white_level")
        task = get_model_task(self.stored)
        self.task: str = task.name
        self.decision_policy = task.create_decision_policy(self.stored)
        self._retention, self._cache_pixels = retention, cache_pixels
        self._head = load_head(self.stored)
        self._features: OnDemandFeatures | None = None
        self._features_lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        """Leave the loaded backbone out of a pickle; it is loaded again on first use."""
        return vars(self) | {"_features": None, "_features_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _features_lock=threading.Lock())

    def predict(
        self, images: Images, top: int = 5, *, explain: bool = False, use_all_cores: bool = True
    ) -> list[Prediction]:
        """Classify images. An unreadable one gives a result with `error`, and the rest go on.

        Args:
            images: A path, open file, bytes, PIL image, RGB array or tensor, or several of them. A
                directory stands for the images below it, as in `scenelab predict`.
            top: The number of classes to list in each result.
            explain: Whether to compute each result's `evidence`; SEK models only.
            use_all_cores: Whether a single image uses every core. Pass False when other threads
                are predicting too. Several images always get one core each.
        """
        results = self._iter_features(images, prefetch=True, use_all_cores=use_all_cores)
        return list(self._classify_each(results, top, explain))

    def stream(
        self, images: Images, top: int = 5, *, explain: bool = False, prefetch: bool = False
    ) -> Iterator[Prediction]:
        """Yield the results of `predict` one at a time, in constant memory.

        A collection, such as a list, is processed in parallel. An iterator may be a live source,
        such as a camera, so each of its images is classified before the next is requested. Set
        `prefetch` to read ahead in an iterator too, which is faster.
        """
        results = self._iter_features(images, prefetch=prefetch)
        return self._classify_each(results, top, explain)

    def embed(self, images: Images, *, pooled: bool = False) -> np.ndarray:
        """Return one float32 vector for each image, for search or clustering.

        Args:
            images: As for `predict`.
            pooled: Whether to return the backbone's pooled embeddings as unit vectors
                [images, E], which are in the space of `embed_text`. Otherwise the result is SEK's
                concatenated cell embeddings [images, cells * M].

        Raises:
            ScenelabError: If an image can't be read, or this is not a SEK model.
        """
        head = self._require_sek_head("embed images")
        embeddings = []
        for features in self._iter_readable_features(images):
            if pooled:
                embedding = select_pooled_embeddings(features[None], head.identity)
                embeddings.append(normalize_rows(embedding.astype(np.float32))[0])
            else:
                embeddings.append(head.compute_embeddings(features[None])[0])
        width = _get_pooled_width(head) if pooled else head.weights["centre"].size
        return np.array(embeddings, np.float32).reshape(-1, width)

    def embed_text(self, texts: str | Iterable[str]) -> np.ndarray:
        """Return float32 unit vectors [texts, E] in the space of `embed(images, pooled=True)`.

        Raises:
            ScenelabError: If the model's backbone has no text encoder.
        """
        identity = self._require_sek_head("embed text").identity
        from scenelab.backbones.text_encoder import embed_texts

        text_list = [texts] if isinstance(texts, str) else list(texts)
        return embed_texts(text_list, identity["settings"]["backbone"], identity["weights"])

    def compute_logits(self, images: Images) -> np.ndarray:
        """Return the calibrated logits, float64 [images, classes], with no OOD penalty.

        Raises:
            ScenelabError: If an image can't be read.
        """
        rows = self._iter_readable_features(images)
        with limit_blas_to_one_thread():
            logits = [self._head.compute_logits(features[None])[0] for features in rows]
        return np.array(logits, np.float64).reshape(-1, len(self.classes))

    def module(self) -> SekNetwork:
        """Return a new `torch.nn.Module` of the whole SEK model, from pixels to logits."""
        self._require_sek_head("become a torch module or an ONNX file")
        from scenelab.backbones.network import load_backbone
        from scenelab.backbones.weights import find_weights
        from scenelab.methods.sek.network import SekNetwork

        # Creating the extractor verifies that the installed weights are the model's.
        settings = ExtractParams(**self._get_features().extractor.identity["settings"])
        backbone = load_backbone(settings, find_weights(settings.backbone))
        return SekNetwork.for_model(backbone, self.stored).eval()

    def _get_features(self) -> OnDemandFeatures:
        """The lock keeps concurrent first calls from each loading a copy of the backbone."""
        with self._features_lock:
            if self._features is None:
                self._features = OnDemandFeatures(
                    load_extractor(self.stored), self._retention, cache_pixels=self._cache_pixels
                )
            return self._features

    def _iter_features(
        self, images: Images, *, prefetch: bool, use_all_cores: bool = True
    ) -> Iterator[tuple[Path | None, FeatureResult]]:
        """Return an iterator of each image's path, if it has one, and its features."""
        sources = wrap_single_source(images)
        source_count = count_sources(sources)
        sources = _expand_directories(sources)
        if source_count == 1:  # It may be a directory.
            sources = list(sources)
            source_count = len(sources)
        # The loader reads ahead, so the paths wait in a queue for their features.
        paths: deque[Path | None] = deque()
        sources = _record_paths(sources, paths)
        is_parallel = prefetch if source_count is None else source_count > 1
        if is_parallel:
            results = self._get_features().iter_in_parallel(sources)
        else:
            results = self._get_features().iter_sequentially(sources, use_all_cores=use_all_cores)
        return ((paths.popleft(), features) for features in results)

    def _iter_readable_features(self, images: Images) -> Iterator[np.ndarray]:
        for index, (path, features) in enumerate(self._iter_features(images, prefetch=True)):
            if isinstance(features, UnreadableImageError):
                location = f"index {index}" + (f" ({path})" if path else "")
                raise ScenelabError(f"can't read the image at {location}: {features}")
            yield features

    def _classify_each(
        self, results: Iterable[tuple[Path | None, FeatureResult]], top: int, explain: bool
    ) -> Iterator[Prediction]:
        if top < 1:
            raise ScenelabError(f"top must be at least 1, not {top}")
        evidence_head = self._require_sek_head("explain a prediction") if explain else None
        for path, features in results:
            if not isinstance(features, UnreadableImageError):
                yield self._classify_features(features[None], path, top, evidence_head)
            elif path and os.path.isdir(expand_user(path)):
                yield Prediction(None, 0.0, [], "the directory holds no images", path=path)
            else:
                yield Prediction(None, 0.0, [], str(features), path=path)

    def _classify_features(
        self, features: np.ndarray, path: Path | None, top: int, evidence_head: SekHead | None
    ) -> Prediction:
        """Classify a batch of one image's features."""
        # Otherwise the rounding would depend on whether another run has limited BLAS.
        with limit_blas_to_one_thread():
            logits = self._head.compute_logits(features).astype(np.float64)
            decisions = self.decision_policy.compute_decisions(features, logits)
        (probabilities,) = decisions.probabilities
        (class_indices,) = select_top_classes(logits, top)
        ranked = [(self.classes[index], float(probabilities[index])) for index in class_indices]
        evidence = evidence_head.compute_evidence(features)[0] if evidence_head else None
        label, confidence = ranked[0]
        prediction = Prediction(
            label,
            confidence,
            ranked,
            evidence=None if evidence is None else evidence[:, class_indices[0]],
            decision=DECISIONS[decisions.decision_indices[0]],
            path=path,
            ood_score=float(decisions.ood_scores[0]) if has_ood_detector(self.stored) else None,
        )
        if self.task == MULTILABEL:
            return self._add_labels(prediction, probabilities, evidence)
        return prediction

    def _add_labels(
        self, prediction: Prediction, probabilities: np.ndarray, evidence: np.ndarray | None
    ) -> Prediction:
        """Complete a multi-label result, from probabilities [C] and evidence [cells, C]."""
        policy = cast("MultilabelPolicy", self.decision_policy)
        (is_selected,) = policy.select_labels(probabilities[None])
        ranked_indices = np.argsort(-probabilities, kind="stable")
        label_evidence = None
        if evidence is not None:
            label_evidence = dict(zip(self.classes, evidence.T, strict=True))
        return replace(
            prediction,
            label=policy.format_labels(probabilities[None])[0],
            confidence=float(policy.compute_confidences(probabilities[None])[0]),
            labels=[self.classes[index] for index in ranked_indices if is_selected[index]],
            probabilities=dict(zip(self.classes, probabilities.tolist(), strict=True)),
            label_evidence=label_evidence,
        )

    def _require_sek_head(self, action: str) -> SekHead:
        if not isinstance(self._head, SekHead):
            raise ScenelabError(f"only a SEK model can {action}, and {self.path} is a bag of words")
        return self._head


def _expand_directories(sources: Iterable[ImageSource]) -> Iterator[ImageSource]:
    """Replace each directory by the images below it. One with no images stays, as an error."""
    for source in sources:
        if isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source)):
            directory = expand_user(source)
            yield from find_images(directory) or [directory]
        else:
            yield source


def _record_paths(
    sources: Iterable[ImageSource], paths: deque[Path | None]
) -> Iterator[ImageSource]:
    for source in sources:
        paths.append(Path(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else None)
        yield source


def _get_pooled_width(head: SekHead) -> int:
    weights = head.weights
    feature_width = len(weights["W1"]) if "W1" in weights else weights["centre"].shape[1]
    columns = get_pooled_embedding_slice(head.identity, feature_width)
    return columns.stop - columns.start
