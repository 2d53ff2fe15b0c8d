"""Backbone specifications: everything that differs between pretrained networks, as data.

To add a backbone, add one `BackboneSpec` to `BACKBONES`. A timm model needs no entry unless its
weights must be pinned. This module imports neither torch nor timm.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

# File names in a backbone's repository.
WEIGHTS_FILE = "model.safetensors"
TOKENIZER_FILE = "tokenizer.model"


@dataclass(frozen=True)
class Preprocessing:
    """Per-channel normalisation, `(pixel / 255 - mean) / std`, applied after the resize."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]


@dataclass(frozen=True)
class TextEncoderSpec:
    """Sizes of a SigLIP text encoder whose weights are in the backbone's weights file.

    Attributes:
        layer_count: Number of transformer layers.
        head_count: Number of attention heads in each layer.
        context_length: Number of tokens that each text is padded or truncated to.
    """

    layer_count: int
    head_count: int
    context_length: int = 64


@dataclass(frozen=True, kw_only=True)
class BackboneSpec:
    """How to obtain, build and interpret one pretrained network.

    Attributes:
        name: The value of the `extract.backbone` parameter.
        architecture: The timm model that implements the image encoder.
        architecture_options: Keyword arguments for `timm.create_model`.
        repository: Hugging Face repository of the weights, or None to look it up in timm.
        revision: Git revision of `repository`. Stored models record the weights' SHA-256, so
            with an unpinned revision a new upload makes them refuse the weights.
        file_digests: SHA-256 of files at `revision`, by file name. It reveals damage where the
            hub's cache records no digest, which is on file systems without symbolic links.
        checkpoint_format: `timm`, or the name of the module in this package whose
            `load_image_encoder_state` converts the weights file to timm's tensor names.
        preprocessing: Input normalisation, or None for timm's configuration of `architecture`.
        extra_block_pooling: How the tokens of `extract.extra_block` become one vector: through
            the network's own head, or by their mean if the head suits only the last block.
        embedding_width: Width of the pooled embedding, which is the last slice of the first
            cell's features. None means the width of one block's features.
        text_encoder: Sizes of the text encoder, or None if the backbone has none.
        logit_scale: Factor that turns an image-text cosine similarity into a logit. It is used
            only with a text encoder.
    """

    name: str
    architecture: str
    architecture_options: Mapping[str, Any] = field(default_factory=dict)
    repository: str | None = None
    revision: str = "main"
    file_digests: Mapping[str, str] = field(default_factory=dict)
    checkpoint_format: str = "timm"
    preprocessing: Preprocessing | None = None
    extra_block_pooling: Literal["head", "mean"] = "head"
    embedding_width: int | None = None
    text_encoder: TextEncoderSpec | None = None
    logit_scale: float = 1.0


SIGLIP2_TOKENIZER_DIGEST = "61a7b147390c64585d6c3543dd6fc636906c9af3865a5548f27f31aee1d4c8e2"
_create_siglip_spec = partial(
    BackboneSpec,
    # SigLIP was trained with the tanh approximation; timm defaults to the exact GELU.
    architecture_options={"act_layer": "gelu_tanh"},
    checkpoint_format="siglip",
    preprocessing=Preprocessing(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5)),
    extra_block_pooling="mean",
)

BACKBONES = {
    spec.name: spec
    for spec in (
        _create_siglip_spec(
            name="google/siglip2-base-patch16-224",
            architecture="vit_base_patch16_siglip_224.v2_webli",
            repository="google/siglip2-base-patch16-224",
            revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
            file_digests={
                WEIGHTS_FILE: "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
                TOKENIZER_FILE: SIGLIP2_TOKENIZER_DIGEST,
            },
            embedding_width=768,
            text_encoder=TextEncoderSpec(layer_count=12, head_count=12),
            logit_scale=80.0,
        ),
        _create_siglip_spec(
            name="google/siglip2-large-patch16-256",
            architecture="vit_large_patch16_siglip_256.v2_webli",
            repository="google/siglip2-large-patch16-256",
            revision="787800c8990e6f058423089178e718139608408c",
            file_digests={
                WEIGHTS_FILE: "fa34f822f016dbb167d8d0e3a8af99b5e199aa28573360d4295252b9ec418e2a",
                TOKENIZER_FILE: SIGLIP2_TOKENIZER_DIGEST,
            },
            embedding_width=1024,
            text_encoder=TextEncoderSpec(layer_count=24, head_count=16),
            # Its cosines are about an eighth further apart than the base model's.
            logit_scale=70.0,
        ),
        BackboneSpec(
            name="vgg16.tv_in1k",
            architecture="vgg16.tv_in1k",
            repository="timm/vgg16.tv_in1k",
            revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
            file_digests={
                WEIGHTS_FILE: "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8"
            },
        ),
        BackboneSpec(
            name="vit_base_patch14_reg4_dinov2.lvd142m",
            architecture="vit_base_patch14_reg4_dinov2.lvd142m",
            repository="timm/vit_base_patch14_reg4_dinov2.lvd142m",
            revision="3b06466a5548c52b8b98822e1390987695fcbf82",
        ),
    )
}


def get_backbone_spec(name: str) -> BackboneSpec:
    """Return the registry entry for `name`, or else the specification of that timm model.

    An unknown name is not an error here; `weights.find_weights` reports it.
    """
    return BACKBONES.get(name) or BackboneSpec(name=name, architecture=name)


def list_text_backbones() -> list[str]:
    """Return the names of the backbones that have a text encoder."""
    return [name for name, spec in BACKBONES.items() if spec.text_encoder is not None]


def get_pooled_embedding_slice(identity: Mapping[str, Any], feature_width: int) -> slice:
    """Return the columns of the first cell's features that hold the pooled image embedding.

    Args:
        identity: The extractor's identity, as a feature file or a model stores it.
        feature_width: D, for features of shape [images, cells, D].

    Returns:
        A slice with explicit bounds, to be used as `features[:, 0, slice]`. It covers all D
        columns if the features come from one block or not from a backbone.
    """
    settings = identity.get("settings", {})
    embedding_width = get_backbone_spec(settings.get("backbone", "")).embedding_width
    if embedding_width is None:
        block_count = 2 if settings.get("extra_block") else 1
        embedding_width = feature_width // block_count
    return slice(max(0, feature_width - embedding_width), feature_width)
