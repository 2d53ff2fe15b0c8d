"""Export a SEK model, from pixels to decision, as one ONNX file."""

import json
import logging
import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from torch import Tensor, nn

from scenelab.errors import ScenelabError
from scenelab.export.quantization import quantize_weights
from scenelab.files import write_file
from scenelab.model import Model
from scenelab.tasks.decision import DECISIONS
from scenelab.tasks.multilabel.policy import MultilabelPolicy

OPSET_VERSION = 20
MAX_WEIGHT_BYTES = 2_140_000_000  # Protobuf's limit of 2 GiB a message, less room for the nodes.


class ExportedNetwork(nn.Module):
    """The backbone, the head and the decision policy of `model`, for one image."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network = model.module()
        self.decision_policy = model.decision_policy

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Map uint8 RGB [height, width, 3] to probabilities [classes] and an index in DECISIONS."""
        features = self.network.backbone(image)[None]
        logits = self.network.compute_logits(features)
        decisions = self.decision_policy.compute_decisions(features, logits, torch)
        return decisions.probabilities[0], decisions.decision_indices[0]


def export_onnx(
    model: Model,
    output_path: Path,
    *,
    int8: bool = False,
    decision: bool = False,
    force: bool = False,
) -> None:
    """Write a graph from `image` (uint8 [height, width, 3]) to `probabilities` ([classes]).

    The class names, the white level and a multi-label model's thresholds are stored in the graph's
    metadata, and also in the JSON file at `get_metadata_path(output_path)`, for runtimes that can't
    read metadata.

    Args:
        model: A SEK model.
        output_path: The ONNX file to write.
        int8: Store the large weight tensors as int8.
        decision: Add the string output `decision`.
        force: Overwrite files that are not from an earlier export.

    Raises:
        ScenelabError: An output file exists and is not from an export, the model can't be traced,
            or the file would exceed 2 GB.
    """
    metadata_path = get_metadata_path(output_path)
    if not force:
        for path, is_export in ((output_path, _is_onnx_export), (metadata_path, _is_json_export)):
            if os.path.lexists(path) and not is_export(path):
                raise ScenelabError(f"{path} is not an earlier export; to replace it, pass --force")

    onnx_model = _trace_module(ExportedNetwork(model).eval())
    graph = onnx_model.graph
    _cast_boolean_equal_inputs(graph)
    decision_index_name = graph.output.pop().name
    if decision:
        _add_decision_output(graph, decision_index_name)
    if int8:
        quantize_weights(graph)
    _check_size(graph, is_quantized=int8)

    metadata = _build_metadata(model)
    helper.set_model_props(onnx_model, {key: json.dumps(value) for key, value in metadata.items()})
    write_file(output_path, onnx_model.SerializeToString())
    write_file(metadata_path, json.dumps(metadata, indent=2) + "\n")


def get_metadata_path(onnx_path: Path) -> Path:
    """Return the path of an export's JSON file: `sek.onnx.json` for `sek.onnx`."""
    return onnx_path.with_name(f"{onnx_path.name}.json")


def _build_metadata(model: Model) -> dict[str, Any]:
    metadata: dict[str, Any] = {"classes": model.classes, "white_level": model.white_level}
    if isinstance(model.decision_policy, MultilabelPolicy):
        thresholds = [float(threshold) for threshold in model.decision_policy.thresholds]
        metadata |= {"task": model.task, "thresholds": thresholds}
    return metadata


def _is_onnx_export(path: Path) -> bool:
    with suppress(OSError, DecodeError):
        onnx_model = onnx.load_model(path, "protobuf", load_external_data=False)
        value_names = [value.name for value in (*onnx_model.graph.input, *onnx_model.graph.output)]
        has_classes = any(entry.key == "classes" for entry in onnx_model.metadata_props)
        return has_classes and value_names[:2] == ["image", "probabilities"]
    return False


def _is_json_export(path: Path) -> bool:
    with suppress(OSError, ValueError):
        metadata = json.loads(path.read_bytes())
        if isinstance(metadata, dict):
            return metadata.keys() - {"task", "thresholds"} == {"classes", "white_level"}
    return False


def _trace_module(module: nn.Module) -> onnx.ModelProto:
    dynamic_axes = {0: torch.export.Dim("height"), 1: torch.export.Dim("width")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (torch.zeros(48, 64, 3, dtype=torch.uint8),),
                input_names=["image"],
                output_names=["probabilities", "decision_index"],
                dynamic_shapes=(dynamic_axes,),
                opset_version=OPSET_VERSION,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ScenelabError(f"torch can't export this backbone: {error.__cause__}") from None
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # These hold stack traces with the exporting machine's paths.
    return program.model_proto


def _cast_boolean_equal_inputs(graph: onnx.GraphProto) -> None:
    """Cast the boolean inputs of each Equal node to int32, since OpenCV's DNN module rejects them.

    torch emits such nodes for the sign test in an integer floor division.
    """
    boolean_names = {
        value.name
        for value in graph.value_info
        if value.type.tensor_type.elem_type == onnx.TensorProto.BOOL
    }
    # Iterating backwards keeps the remaining indices valid while nodes are inserted.
    for node_index in reversed(range(len(graph.node))):
        node = graph.node[node_index]
        if node.op_type != "Equal" or boolean_names.isdisjoint(node.input):
            continue
        for input_index, input_name in enumerate(list(node.input)):
            cast_name = f"{node.output[0]}.input{input_index}"
            cast = helper.make_node("Cast", [input_name], [cast_name], to=onnx.TensorProto.INT32)
            node.input[input_index] = cast_name
            graph.node.insert(node_index, cast)


def _add_decision_output(graph: onnx.GraphProto, index_name: str) -> None:
    graph.initializer.append(numpy_helper.from_array(np.array(DECISIONS, object), "decisions"))
    graph.node.append(helper.make_node("Gather", ["decisions", index_name], ["decision"]))
    graph.output.append(helper.make_tensor_value_info("decision", onnx.TensorProto.STRING, []))


def _check_size(graph: onnx.GraphProto, *, is_quantized: bool) -> None:
    weight_bytes = sum(len(tensor.raw_data) for tensor in graph.initializer)
    if weight_bytes > MAX_WEIGHT_BYTES:
        remedy = "train with a smaller extract.backbone"
        if not is_quantized:
            remedy = f"pass --int8 for a quarter of the size, or {remedy}"
        raise ScenelabError(
            f"the weights take {weight_bytes / 1e9:.2f} GB, and an ONNX file holds at most "
            f"{MAX_WEIGHT_BYTES / 1e9:.2f} GB; {remedy}"
        )
