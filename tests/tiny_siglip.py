"""A seeded SigLIP checkpoint and tokenizer in the publisher's format, with unusual sizes."""

import io

import numpy as np
import safetensors.numpy
from sentencepiece import SentencePieceTrainer

from scenelab.backbones.registry import BACKBONES, BackboneSpec, Preprocessing, TextEncoderSpec
from scenelab.recipes import RECIPES

WIDTH = 32
LAYER_COUNT = 3
HEAD_COUNT = 4
CONTEXT_LENGTH = 16
INPUT_SIZE = 32
VOCABULARY_SIZE = 40

TINY_SIGLIP = BackboneSpec(
    name="example/tiny-siglip",
    architecture="vit_base_patch16_siglip_224.v2_webli",
    architecture_options={"embed_dim": WIDTH, "depth": LAYER_COUNT, "num_heads": HEAD_COUNT},
    repository="example/tiny-siglip",
    checkpoint_format="siglip",
    preprocessing=Preprocessing(mean=(0.1, 0.2, 0.3), std=(0.5, 0.5, 0.5)),
    extra_block_pooling="mean",
    embedding_width=WIDTH,
    text_encoder=TextEncoderSpec(LAYER_COUNT, HEAD_COUNT, CONTEXT_LENGTH),
)


def create_tokenizer():
    """Return the bytes of a SentencePiece model that has one token for each letter."""
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over a lazy dog"]),
        model_writer=model,
        model_type="char",
        vocab_size=VOCABULARY_SIZE,
        pad_id=3,
        minloglevel=2,
    )
    return model.getvalue()


def create_checkpoint(seed=0):
    """Return the bytes of a model.safetensors that holds both encoders."""
    weight_shapes = {
        "vision_model.embeddings.patch_embedding": (WIDTH, 3, 16, 16),
        "vision_model.post_layernorm": (WIDTH,),
        "vision_model.head.attention.out_proj": (WIDTH, WIDTH),
        "vision_model.head.layernorm": (WIDTH,),
        "vision_model.head.mlp.fc1": (4 * WIDTH, WIDTH),
        "vision_model.head.mlp.fc2": (WIDTH, 4 * WIDTH),
        "text_model.final_layer_norm": (WIDTH,),
        "text_model.head": (WIDTH, WIDTH),
    }
    for encoder in ("vision_model", "text_model"):
        for index in range(LAYER_COUNT):
            layer = f"{encoder}.encoder.layers.{index}"
            for projection in ("q", "k", "v", "out"):
                weight_shapes[f"{layer}.self_attn.{projection}_proj"] = (WIDTH, WIDTH)
            weight_shapes[f"{layer}.layer_norm1"] = (WIDTH,)
            weight_shapes[f"{layer}.layer_norm2"] = (WIDTH,)
            weight_shapes[f"{layer}.mlp.fc1"] = (4 * WIDTH, WIDTH)
            weight_shapes[f"{layer}.mlp.fc2"] = (WIDTH, 4 * WIDTH)

    shapes = {
        "vision_model.embeddings.position_embedding.weight": ((INPUT_SIZE // 16) ** 2, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        "text_model.embeddings.token_embedding.weight": (VOCABULARY_SIZE, WIDTH),
        "text_model.embeddings.position_embedding.weight": (CONTEXT_LENGTH, WIDTH),
    }
    for module, shape in weight_shapes.items():
        shapes[f"{module}.weight"] = shape
        shapes[f"{module}.bias"] = shape[:1]
    rng = np.random.default_rng(seed)
    tensors = {name: 0.3 * rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return safetensors.numpy.save(tensors)


def supply_tiny_siglip(monkeypatch, cache):
    """Register TINY_SIGLIP, write its files to `cache`, and return the weights' path."""
    monkeypatch.setitem(BACKBONES, TINY_SIGLIP.name, TINY_SIGLIP)
    weights_path = cache / "weights" / f"{TINY_SIGLIP.name}.safetensors"
    weights_path.parent.mkdir(parents=True)
    weights_path.write_bytes(create_checkpoint())
    weights_path.with_suffix(".tokenizer.model").write_bytes(create_tokenizer())
    return weights_path


def install_tiny_siglip(monkeypatch, cache, recipe):
    """Supply TINY_SIGLIP, and make it the backbone of `recipe`."""
    supply_tiny_siglip(monkeypatch, cache)
    settings = {"backbone": TINY_SIGLIP.name, "size": INPUT_SIZE, "levels": 2, "extra_block": 2}
    for name, value in (settings | {"precision": "exact"}).items():
        monkeypatch.setitem(RECIPES[recipe], f"extract.{name}", value)
