"""Image encoders: timm networks wrapped to give one feature vector for each pyramid cell."""

from collections.abc import Callable
from functools import reduce
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from scenelab.backbones.registry import BackboneSpec, Preprocessing, get_backbone_spec
from scenelab.backbones.resize import resize_cells
from scenelab.errors import ScenelabError
from scenelab.params import ExtractParams
from scenelab.pyramid import compute_cell_boxes, list_grid_sizes

VGG_TRUNK_STRIDE = 16  # Input pixels for each position of conv5_3.
VGG_FC6_INPUT_SIZE = 7  # fc6 takes a 7 × 7 feature map.
RANDOM_INIT_FUNCTIONS = frozenset({"normal_", "uniform_", "kaiming_uniform_", "erfinv_"})


class Backbone(nn.Module):
    """A pretrained network, split into a trunk that gives feature maps and a head that pools them.

    A view is one square input of the network. With `cells: crop`, each pyramid cell is a view. With
    `cells: pool`, the whole image is the only view, and each cell is pooled from its feature maps.

    Args:
        network: A timm model with its pretrained weights loaded.
        settings: The `extract` parameters.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, settings: ExtractParams) -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.spec = get_backbone_spec(settings.backbone)
        preprocessing = self.spec.preprocessing or Preprocessing(
            network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
        )
        for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(-1, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        """Map one RGB image [height, width, 3], with values to 255, to features [cells, D]."""
        view_levels = self.settings.levels if self.settings.cells == "crop" else 1
        views = resize_cells(image, view_levels, self.settings.size)
        return self.compute_features(views.permute(0, 2, 3, 1)[None])[0]

    def compute_features(
        self, views: Tensor, run_trunk: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """Compute the features of each pyramid cell.

        Args:
            views: RGB pixels from 0 to 255, of shape [images, views, size, size, 3].
            run_trunk: A backend's replacement for `self.run_trunk`.

        Returns:
            Features of shape [images, cells, D].
        """
        normalized = (views.flatten(0, 1).permute(0, 3, 1, 2) - self.mean) / self.std
        feature_maps = (run_trunk or self.run_trunk)(normalized)
        if self.settings.cells == "crop":
            return self.apply_head(feature_maps).unflatten(0, (-1, views.shape[1]))
        return self.pool_cells(feature_maps)

    def run_trunk(self, views: Tensor) -> Tensor:
        """Map normalised views [N, 3, size, size] to feature maps, or to tokens [N, tokens, C]."""
        return self.network.forward_features(views)

    def apply_head(self, feature_maps: Tensor) -> Tensor:
        """Map the trunk's output to the pre-logit embeddings [N, D]."""
        return self.network.forward_head(feature_maps, pre_logits=True)

    def pool_cells(self, feature_maps: Tensor) -> Tensor:
        """Map the trunk's output for whole images to features [N, cells, D]."""
        if feature_maps.ndim == 3:
            # For a transformer, the first cell is the pooled embedding, and each other cell is the
            # mean of its patch tokens.
            patch_tokens = feature_maps[:, self.network.num_prefix_tokens :].transpose(1, 2)
            patch_grid = patch_tokens.unflatten(2, self.network.patch_embed.grid_size)
            cell_means = [cell.mean((2, 3)) for cell in self.split_into_cells(patch_grid)[1:]]
            return torch.stack([self.apply_head(feature_maps), *cell_means], 1)
        if getattr(self.network, "output_fmt", "NCHW") == "NHWC":
            channels_first_cells = self.split_into_cells(feature_maps.movedim(-1, 1))
            cells = [cell.movedim(1, -1) for cell in channels_first_cells]
        else:
            cells = self.split_into_cells(feature_maps)
        return torch.stack([self.apply_head(cell) for cell in cells], 1)

    def split_into_cells(self, feature_maps: Tensor) -> list[Tensor]:
        """Return each pyramid cell's region of `feature_maps` [N, C, height, width].

        Raises:
            ValueError: If the finest pyramid level has more cells a side than the maps have rows.
        """
        height, width = feature_maps.shape[2:]
        if min(height, width) < list_grid_sizes(self.settings.levels)[-1]:
            raise ValueError(
                f"its {width} x {height} feature map is coarser than the pyramid; "
                "raise extract.size or lower extract.levels"
            )
        boxes = compute_cell_boxes(width, height, self.settings.levels)
        return [feature_maps[..., top:bottom, left:right] for left, top, right, bottom in boxes]

    def validate_settings(self) -> None:
        """Run a blank image through the network, which raises if the settings don't suit it."""
        size = self.settings.size
        patch_size = getattr(getattr(self.network, "patch_embed", None), "patch_size", None)
        if isinstance(patch_size, tuple) and size % patch_size[0]:
            raise ValueError(
                f"extract.size must be a multiple of its {patch_size[0]}-pixel patches"
            )
        self.compute_features(torch.zeros(1, 1, size, size, 3))


class TwoBlockBackbone(Backbone):
    """A vision transformer whose features concatenate those of `extra_block` and the last block.

    The last block encodes semantics, and an earlier one retains more of the appearance.
    """

    def __init__(self, network: Any, settings: ExtractParams) -> None:
        super().__init__(network, settings)
        self.extra_block_index = (settings.extra_block or 0) - 1
        forward = getattr(network, "forward_intermediates", network.forward)
        if "return_prefix_tokens" not in signature(forward).parameters:
            raise ValueError("extract.extra_block needs a plain vision transformer; set it to null")
        earlier_block_count = len(network.blocks) - 1
        if self.extra_block_index >= earlier_block_count:
            raise ValueError(
                f"extract.extra_block={settings.extra_block} must be one of its first "
                f"{earlier_block_count} blocks"
            )

    def run_trunk(self, views: Tensor) -> Tensor:
        last_tokens, (extra_tokens,) = self.network.forward_intermediates(
            views, [self.extra_block_index], return_prefix_tokens=True, norm=True, output_fmt="NLC"
        )
        if isinstance(extra_tokens, tuple):
            patch_tokens, prefix_tokens = extra_tokens
            extra_tokens = torch.cat([prefix_tokens, patch_tokens], 1)
        return torch.cat([extra_tokens, last_tokens], 2)

    def apply_head(self, feature_maps: Tensor) -> Tensor:
        extra_tokens, last_tokens = feature_maps.chunk(2, 2)
        if self.spec.extra_block_pooling == "mean":
            extra_embedding = extra_tokens.mean(1)
        else:
            extra_embedding = super().apply_head(extra_tokens)
        return torch.cat([extra_embedding, super().apply_head(last_tokens)], 1)


class Vgg(Backbone):
    """VGG, whose trunk ends at conv5_3 and whose features are fc7's output after its ReLU."""

    def get_convolution_layers(self) -> nn.Sequential:
        """Return the trunk's layers, which exclude the last max-pooling layer."""
        return self.network.features[:-1]

    def run_trunk(self, views: Tensor) -> Tensor:
        return self.get_convolution_layers()(views)

    def apply_head(self, feature_maps: Tensor) -> Tensor:
        pooled = functional.max_pool2d(feature_maps, 2)
        if pooled.shape[2:] == (VGG_FC6_INPUT_SIZE, VGG_FC6_INPUT_SIZE):
            return self._apply_fully_connected_layers(pooled)
        return super().apply_head(pooled)

    def pool_cells(self, feature_maps: Tensor) -> Tensor:
        pooled_cells = []
        for cell in self.split_into_cells(feature_maps):
            pooled_rows = _max_pool_axis(cell, 2, VGG_FC6_INPUT_SIZE)
            pooled_cells.append(_max_pool_axis(pooled_rows, 3, VGG_FC6_INPUT_SIZE))
        return self._apply_fully_connected_layers(torch.stack(pooled_cells, 1))

    def validate_settings(self) -> None:
        """Check the feature map's size only, since a forward pass through VGG is slow."""
        if self.settings.cells == "pool":
            map_size = self.settings.size // VGG_TRUNK_STRIDE
            self.split_into_cells(torch.empty(0, 0, map_size, map_size))

    def _apply_fully_connected_layers(self, feature_maps: Tensor) -> Tensor:
        """[..., 512, 7, 7] -> [..., 4096]. timm's convolutional fc6 and fc7 are slower."""
        x = feature_maps.flatten(-3)
        for layer in (self.network.pre_logits.fc1, self.network.pre_logits.fc2):
            x = functional.linear(x, layer.weight.flatten(1), layer.bias).relu()
        return x


def load_backbone(settings: ExtractParams, weights: Path) -> Backbone:
    """Build the pretrained network on the CPU, in evaluation mode.

    Args:
        settings: The `extract` parameters.
        weights: Path of the backbone's weights file, from `find_weights`.

    Raises:
        ScenelabError: If `weights` holds another network's tensors, or `settings` don't suit the
            backbone.
    """
    try:
        network = _create_network(get_backbone_spec(settings.backbone), settings.size, weights)
        backbone: Backbone
        if settings.extra_block:
            backbone = TwoBlockBackbone(network, settings)
        elif isinstance(network, timm.models.VGG):
            backbone = Vgg(network, settings)
        else:
            backbone = Backbone(network, settings)
        with torch.no_grad():
            backbone.eval().validate_settings()
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError) as error:
        raise ScenelabError(
            f"extract.backbone={settings.backbone} can't work with extract.cells={settings.cells}, "
            f"extract.size={settings.size} and extract.levels={settings.levels}: {str(error)[:300]}"
        ) from None
    return backbone


def _create_network(spec: BackboneSpec, input_size: int, weights: Path) -> Any:
    options = dict(spec.architecture_options)
    config: Any = timm.models.get_pretrained_cfg(spec.architecture)
    if config.fixed_input_size:
        options["img_size"] = input_size
    try:
        source: dict[str, Any] = {"file": str(weights), "custom_load": False}
        if spec.checkpoint_format != "timm":
            converter = import_module(f"scenelab.backbones.{spec.checkpoint_format}")
            source = {"state_dict": converter.load_image_encoder_state(weights)}
        with _SkipRandomInitialization():
            return timm.create_model(
                spec.architecture, pretrained=True, pretrained_cfg_overlay=source, **options
            )
    except (SafetensorError, KeyError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "Missing key" not in str(error):
            raise
        cause = " ".join(str(error).split())[:200]
        raise ScenelabError(
            f"{weights.resolve()} lacks tensors of extract.backbone={spec.name} ({cause}); "
            "replace it with that backbone's model.safetensors"
        ) from None


class _SkipRandomInitialization(TorchFunctionMode):
    """Skip the seconds spent drawing random weights that a strict load then overwrites.

    This uses torch's public override protocol, and affects only the calling thread. The meta device
    is no alternative: timm copies a checkpoint into the parameters, which has no effect there, and
    some architectures compute buffers that no checkpoint holds.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in RANDOM_INIT_FUNCTIONS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def _max_pool_axis(feature_maps: Tensor, axis: int, output_length: int) -> Tensor:
    """Adaptive max-pooling along one axis, in a form that exports to ONNX for any input length."""
    length = feature_maps.shape[axis]
    # The first and last index of each window.
    windows = [
        (index * length // output_length, ((index + 1) * length - 1) // output_length)
        for index in range(output_length)
    ]
    max_window_length = max(last - first for first, last in windows) + 1
    candidates = []
    for offset in range(max_window_length):
        indices = [min(first + offset, last) for first, last in windows]
        # A blocking copy would wait for the GPU to finish the trunk.
        index_tensor = torch.tensor(indices).to(
            feature_maps.device, non_blocking=feature_maps.is_cuda
        )
        candidates.append(feature_maps.index_select(axis, index_tensor))
    return reduce(torch.maximum, candidates)
