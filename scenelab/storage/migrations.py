"""Every migration of files that an earlier release stored. The files themselves are not rewritten.

| Model format | Change                                                                           |
|--------------|----------------------------------------------------------------------------------|
| 1            | The first release                                                                |
| 2            | Added class name embeddings and out-of-distribution detection                    |
| 3            | Added `task`, `white_level` and the OOD name test; renamed the keys listed here  |

A setting that a file lacks takes its default in `params.py`, which needs no migration.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

FORMAT_3_ARRAY_NAMES = {
    "familiar.axes": "ood.axes",
    "familiar.centre": "ood.centre",
    "familiar.line": "ood.threshold",
    "familiar.means": "ood.class_means",
    "familiar.spread": "ood.similarity_std",
}
FORMAT_3_INFO_KEYS = {
    "photos": "training_counts",
    "phrases": "prompts",
    "unvalidated": "unvalidated_classes",
}
ACCEPTANCE_RULE_KEYS = {"wanted": "target_accuracy"}


def migrate_model(
    arrays: dict[str, np.ndarray], info: dict[str, Any], file_format: int
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the `arrays` and `info` of a model file of `file_format` in the current format."""
    # A vocabulary has no method. It must not change, since models and features record its digest.
    if file_format >= 3 or "method" not in info:
        return arrays, info
    info = _rename_keys(info, FORMAT_3_INFO_KEYS)
    info["task"] = "multiclass"
    info["extractor"] = migrate_extractor_identity(info["extractor"])
    if "accept" in info:
        info["accept"] = _rename_keys(info["accept"], ACCEPTANCE_RULE_KEYS)
    return _rename_keys(arrays, FORMAT_3_ARRAY_NAMES), info


def migrate_extractor_identity(identity: dict[str, Any]) -> dict[str, Any]:
    """Return an extractor's identity, from a model or a feature file, in the current format."""
    if "vocabulary" in identity and "edges" not in identity:  # Before `bow.edges` existed.
        return identity | {"edges": "soft"}
    return identity


def migrate_metrics(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of any release's metrics.json with the current keys."""
    if "accept" not in metrics:
        return metrics
    rules = [_rename_keys(rule, ACCEPTANCE_RULE_KEYS) for rule in metrics["accept"]]
    return metrics | {"accept": rules}


def _rename_keys[T](values: Mapping[str, T], new_names: Mapping[str, str]) -> dict[str, T]:
    return {new_names.get(key, key): value for key, value in values.items()}
