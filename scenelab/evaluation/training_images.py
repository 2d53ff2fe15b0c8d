"""The digests of a model's training images, by which an evaluation leaves those images out."""

from collections.abc import Iterable

import numpy as np

from scenelab.datasets.manifest import Sample
from scenelab.storage.models import StoredModel

ARRAY_NAME = "training_digests"
SHA256_BYTES = 32


def record_training_images(model: StoredModel, samples: Iterable[Sample]) -> StoredModel:
    """Return `model` with the SHA-256 of each training sample among `samples`, as uint8 [N, 32]."""
    digests = sorted({sample.sha256 for sample in samples if sample.split == "train"})
    array = np.frombuffer(bytes.fromhex("".join(digests)), np.uint8).reshape(-1, SHA256_BYTES)
    return StoredModel(model.arrays | {ARRAY_NAME: array}, model.info)


def get_training_digests(model: StoredModel) -> set[str]:
    """Return the hexadecimal SHA-256 of each training image that `model` records."""
    return {row.tobytes().hex() for row in model.arrays.get(ARRAY_NAME, ())}


def has_unrecorded_training_images(model: StoredModel) -> bool:
    """Return whether `model` was trained by a release that stored no digests."""
    is_zero_shot = "prompts" in model.info and "seed" not in model.info
    return ARRAY_NAME not in model.arrays and not is_zero_shot
