"""One extractor's cached features, keyed by the SHA-256 of each image."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from scenelab.errors import ScenelabError
from scenelab.storage.cache import decode_arrays, encode_arrays
from scenelab.storage.record_store import RecordStore

type Retention = Literal["training", "prediction"]

PREDICTION_LIMIT_VARIABLE = "SCENELAB_PREDICTION_CACHE_GB"
DEFAULT_PREDICTION_LIMIT_GB = 2


class ExtractedImage(NamedTuple):
    """The features of one image file, with what determines their cache key."""

    sha256: str
    uses_white_level: bool
    features: np.ndarray


class FeatureCache:
    """Batch access to the features that one version of an extractor computes.

    The white level is part of the key only for the 16-bit files that it affects, so datasets with
    different white levels share the features of all other files.

    Args:
        identity: The extractor's `identity`.
        fingerprint: Identifies the behaviour of the feature code; see `fingerprint.py`.
        retention: Where features are written; both stores are read. `training` keeps them until
            the cache is pruned, and also those that it reads from the other store. `prediction`
            has a size limit, and evicts the least recently used.

    Raises:
        ScenelabError: If SCENELAB_PREDICTION_CACHE_GB is not a number of 0 or more.
    """

    def __init__(self, identity: Mapping[str, Any], fingerprint: str, retention: Retention) -> None:
        self._white_level = identity.get("white_level")
        self._retention = retention
        namespace = {"extractor": remove_white_level(identity), "fingerprint": fingerprint}
        self._training_store = RecordStore("features", namespace)
        self._prediction_store = RecordStore("predictions", namespace, _read_prediction_limit())

    def get_many(self, digests: Sequence[str]) -> list[np.ndarray | None]:
        """Return the features for each image digest, or None where missing or damaged."""
        values: dict[str, bytes] = {}
        for store in (self._training_store, self._prediction_store):
            digests_by_key = {}
            for digest in digests:
                if digest not in values:
                    digests_by_key[digest] = digest
                    digests_by_key[self._get_white_level_key(digest)] = digest
            results = zip(digests_by_key, store.get_many(digests_by_key), strict=True)
            found = {key: value for key, value in results if value}
            values |= {digests_by_key[key]: value for key, value in found.items()}
            if store is self._prediction_store and self._retention == "training":
                self._training_store.try_put_many(found)
        return [
            decode_arrays(values[digest])["features"] if digest in values else None
            for digest in digests
        ]

    def put_many(self, images: Iterable[ExtractedImage]) -> None:
        """Store each image's features. Raises ScenelabError if the cache can't be written."""
        values = {}
        for sha256, uses_white_level, features in images:
            key = self._get_white_level_key(sha256) if uses_white_level else sha256
            values[key] = encode_arrays(features=features)
        is_training = self._retention == "training"
        (self._training_store if is_training else self._prediction_store).put_many(values)

    def _get_white_level_key(self, sha256: str) -> str:
        return f"{sha256} white_level={self._white_level}"


def remove_white_level(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of an extractor's `identity` that affects every image."""
    return {name: value for name, value in identity.items() if name != "white_level"}


def _read_prediction_limit() -> float:
    """Return the limit in bytes on the features that only prediction has needed."""
    text = os.environ.get(PREDICTION_LIMIT_VARIABLE) or str(DEFAULT_PREDICTION_LIMIT_GB)
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise ScenelabError(f"{PREDICTION_LIMIT_VARIABLE}={text} must be a number of 0 or more")
    return gigabytes * 1e9
