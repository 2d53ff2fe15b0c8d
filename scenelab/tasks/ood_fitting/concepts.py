"""Text embeddings of the general concepts in concepts.txt, which stand for all other content.

Encoding them takes as long as extracting a few hundred images, so the package ships the embeddings
of its own backbones, and any other backbone's are cached. After editing the list or adding a
backbone, run `python -m scenelab.tasks.ood_fitting.concepts BACKBONE`.
"""

import hashlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from scenelab.backbones.registry import get_backbone_spec
from scenelab.backbones.text_encoder import embed_texts
from scenelab.backbones.weights import find_weights, hash_weights
from scenelab.files import write_file

CONCEPTS_PATH = Path(__file__).with_name("concepts.txt")
EMBEDDINGS_DIRECTORY = Path(__file__).with_name("concept_embeddings")


def read_concept_prompts() -> list[str]:
    """Return one caption for each concept, in the order of the embeddings."""
    lines = CONCEPTS_PATH.read_text("utf-8").splitlines()
    text = " ".join(line for line in lines if not line.startswith("#"))
    return [f"a photo of {concept.strip()}." for concept in text.split(",") if concept.strip()]


def load_concept_embeddings(identity: Mapping[str, Any]) -> np.ndarray | None:
    """Return unit vectors, float32 [concepts, E], or None if the backbone has no text encoder.

    Args:
        identity: The extractor's identity, which names the backbone and its weights.
    """
    backbone = identity.get("settings", {}).get("backbone", "")
    if get_backbone_spec(backbone).text_encoder is None:
        return None
    path = get_embeddings_path(identity["weights"])
    if path.is_file():
        return safetensors.numpy.load_file(path)["embeddings"].astype(np.float32)
    return _embed_concepts(backbone, identity["weights"]).astype(np.float32)


def get_embeddings_path(weights_digest: str) -> Path:
    """Return the path of the shipped embeddings for these weights and the current concepts."""
    key = "\n".join([weights_digest, *read_concept_prompts()])
    return EMBEDDINGS_DIRECTORY / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.safetensors"


def write_concept_embeddings(backbone: str) -> Path:
    """Write the embeddings to ship for `backbone`, and return their path."""
    weights_digest = hash_weights(find_weights(backbone))
    arrays = {"embeddings": _embed_concepts(backbone, weights_digest)}
    path = get_embeddings_path(weights_digest)
    write_file(path, safetensors.numpy.save(arrays, {"backbone": backbone}))
    return path


def _embed_concepts(backbone: str, weights_digest: str) -> np.ndarray:
    return embed_texts(read_concept_prompts(), backbone, weights_digest).astype(np.float16)


if __name__ == "__main__":
    print(write_concept_embeddings(sys.argv[1]))
