"""SigLIP's text encoder, which embeds texts in the same space as the pooled image embedding.

It is implemented in NumPy, because importing torch takes longer than encoding a few class names.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from sentencepiece import SentencePieceProcessor

from scenelab.backbones.registry import (
    TOKENIZER_FILE,
    TextEncoderSpec,
    get_backbone_spec,
    list_text_backbones,
)
from scenelab.backbones.weights import find_weights, hash_weights
from scenelab.errors import ScenelabError, format_list
from scenelab.parallel import map_in_threads, track_progress
from scenelab.storage.cache import Cache, decode_arrays, encode_arrays

TEXT_ENCODER_PREFIX = "text_model."
TOKEN_EMBEDDINGS = "embeddings.token_embedding.weight"
LAYER_NORM_EPSILON = 1e-6
HEADER_SIZE_BYTES = 8  # A safetensors file starts with the size of its JSON header.
TENSOR_TYPES = {"F32": "<f4", "F16": "<f2"}

type StateDict = Mapping[str, np.ndarray]


def embed_texts(texts: Sequence[str], backbone: str, weights_digest: str) -> np.ndarray:
    """Embed each text with the backbone's text encoder. Embeddings are cached on disk.

    Args:
        texts: The texts to embed. Case is ignored, and a long text is truncated.
        backbone: The value of `extract.backbone`.
        weights_digest: SHA-256 of the weights that computed the image features.

    Returns:
        float32 unit vectors of shape [texts, embedding width].

    Raises:
        ScenelabError: If a text is not a string of valid Unicode, the backbone has no text encoder,
            or its weights are unavailable or don't have the SHA-256 `weights_digest`.
    """
    backbone_spec = get_backbone_spec(backbone)
    spec = backbone_spec.text_encoder
    if spec is None:
        raise ScenelabError(
            f"extract.backbone={backbone} has no text encoder; "
            f"set it to {format_list(list_text_backbones())}"
        )
    for text in texts:
        _validate_text(text)
    if len(texts) == 0:
        return np.empty((0, backbone_spec.embedding_width or 0), np.float32)

    source_digest = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    namespace = {"text_encoder": asdict(spec), "source": source_digest, "weights": weights_digest}
    cache = Cache("features", namespace)

    embeddings, uncached_texts = {}, []
    for text in dict.fromkeys(texts):
        value = cache.get(text)
        if value is None:
            uncached_texts.append(text)
        else:
            embeddings[text] = decode_arrays(value)["embedding"]

    if uncached_texts:
        results = _compute_embeddings(uncached_texts, backbone, spec, weights_digest)
        results = track_progress(results, len(uncached_texts), "names", "text")
        for embedding, text in zip(results, uncached_texts, strict=True):
            cache.try_put(text, encode_arrays(embedding=embedding))
            embeddings[text] = embedding
    return np.stack([embeddings[text] for text in texts])


def tokenize_texts(texts: Sequence[str], tokenizer_path: Path, context_length: int) -> np.ndarray:
    """Tokenize as in SigLIP's training: lower case, an end-of-sequence token, then padding.

    Args:
        texts: The texts to tokenize.
        tokenizer_path: Path of the SentencePiece model.
        context_length: Number of tokens that each text is padded or truncated to.

    Returns:
        Token ids of shape [texts, context_length].
    """
    tokenizer = _load_tokenizer(tokenizer_path.read_bytes())
    token_ids = np.full((len(texts), context_length), tokenizer.pad_id())
    for row, text in zip(token_ids, texts, strict=True):
        ids = [*tokenizer.encode(text.lower())[: context_length - 1], tokenizer.eos_id()]
        row[: len(ids)] = ids
    return token_ids


def _validate_text(text: object) -> None:
    if not isinstance(text, str):
        raise ScenelabError(f"a text must be a string, and got {type(text).__name__}")
    if text.encode(errors="replace").decode() != text:
        raise ScenelabError(f"the text {text!a} is not valid Unicode; pass it in UTF-8")


@lru_cache(maxsize=1)
def _load_tokenizer(model: bytes) -> SentencePieceProcessor:
    """Memoised, since parsing the model takes about as long as encoding a text."""
    return SentencePieceProcessor(model_proto=model)


def _compute_embeddings(
    texts: Sequence[str], backbone: str, spec: TextEncoderSpec, expected_digest: str
) -> Iterator[np.ndarray]:
    weights = find_weights(backbone)
    actual_digest = hash_weights(weights)
    if actual_digest != expected_digest:
        raise ScenelabError(
            f"{weights.resolve()} has the SHA-256 {actual_digest}, but the image features were "
            f"computed with weights whose SHA-256 is {expected_digest}; supply those weights, "
            "or extract the features again"
        )
    token_ids = tokenize_texts(texts, find_weights(backbone, TOKENIZER_FILE), spec.context_length)
    # Texts are not batched, since the rounding would then depend on which others were uncached.
    return map_in_threads(partial(_encode_tokens, _map_state(weights), spec), token_ids)


def _map_state(weights: Path) -> StateDict:
    """Memory-map the text encoder's tensors in a safetensors file that `find_weights` verified.

    The safetensors library would copy them, which takes longer than encoding a text.
    """
    data = np.asarray(np.memmap(weights, np.uint8, "r"))
    header_end = HEADER_SIZE_BYTES + int.from_bytes(data[:HEADER_SIZE_BYTES].tobytes(), "little")
    state = {}
    for name, entry in json.loads(data[HEADER_SIZE_BYTES:header_end].tobytes()).items():
        if name.startswith(TEXT_ENCODER_PREFIX) and entry["dtype"] in TENSOR_TYPES:
            start, end = entry["data_offsets"]
            tensor = data[header_end + start : header_end + end].view(TENSOR_TYPES[entry["dtype"]])
            state[name.removeprefix(TEXT_ENCODER_PREFIX)] = tensor.reshape(entry["shape"])
    if TOKEN_EMBEDDINGS not in state:
        raise ScenelabError(
            f"{weights.resolve()} has no usable text encoder (it lacks a float32 or float16 "
            f"{TEXT_ENCODER_PREFIX}{TOKEN_EMBEDDINGS}); "
            "replace it with the backbone's complete model.safetensors"
        )
    return state


def _encode_tokens(state: StateDict, spec: TextEncoderSpec, token_ids: np.ndarray) -> np.ndarray:
    """Map one text's token ids, [context length], to a unit vector.

    As in SigLIP's training, padding is not masked, and the last token's output is the embedding.
    """
    x = state[TOKEN_EMBEDDINGS][token_ids] + state["embeddings.position_embedding.weight"]
    for index in range(spec.layer_count):
        layer = f"encoder.layers.{index}"
        normalized = _apply_layer_norm(state, f"{layer}.layer_norm1", x)
        if index == spec.layer_count - 1:
            x = x[-1:]  # The other tokens' outputs of the last layer are never used.
        x = x + _apply_attention(
            state, f"{layer}.self_attn", normalized[-len(x) :], normalized, spec.head_count
        )
        x = x + _apply_mlp(
            state, f"{layer}.mlp", _apply_layer_norm(state, f"{layer}.layer_norm2", x)
        )
    (embedding,) = _apply_linear(state, "head", _apply_layer_norm(state, "final_layer_norm", x))
    return embedding / np.linalg.norm(embedding)


def _apply_attention(
    state: StateDict, name: str, query_tokens: np.ndarray, tokens: np.ndarray, head_count: int
) -> np.ndarray:
    """Multi-head attention of `query_tokens` [queries, width] over `tokens` [tokens, width]."""

    def project_to_heads(projection: str, x: np.ndarray) -> np.ndarray:
        projected = _apply_linear(state, f"{name}.{projection}", x)
        return projected.reshape(len(x), head_count, -1).swapaxes(0, 1)

    query = project_to_heads("q_proj", query_tokens)
    key = project_to_heads("k_proj", tokens)
    value = project_to_heads("v_proj", tokens)
    scores = query @ key.mT / key.shape[2] ** 0.5
    exponentials = np.exp(scores - scores.max(2, keepdims=True))
    attended = exponentials @ value / exponentials.sum(2, keepdims=True)
    merged_heads = attended.swapaxes(0, 1).reshape(query_tokens.shape)
    return _apply_linear(state, f"{name}.out_proj", merged_heads)


def _apply_mlp(state: StateDict, name: str, x: np.ndarray) -> np.ndarray:
    """Two linear layers, with the tanh approximation of GELU between them."""
    x = _apply_linear(state, f"{name}.fc1", x)
    x = x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * x * (1 + 0.044715 * x * x)))
    return _apply_linear(state, f"{name}.fc2", x)


def _apply_linear(state: StateDict, name: str, x: np.ndarray) -> np.ndarray:
    return x @ state[f"{name}.weight"].T + state[f"{name}.bias"]


def _apply_layer_norm(state: StateDict, name: str, x: np.ndarray) -> np.ndarray:
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + LAYER_NORM_EPSILON)
    return x * state[f"{name}.weight"] + state[f"{name}.bias"]
