"""A seeded backbone and an in-process pipeline, for tests that need neither DVC nor downloads."""

from scenelab.files import get_cache_root
from scenelab.params import validate_params

TINY_BACKBONE = "test_vit.r160_in1k"
TINY_PARAMS = {
    "M": 16,
    "extract": {"backbone": TINY_BACKBONE, "cells": "pool", "size": 64, "levels": 2},
    "sek": {"embedding": "none"},
    "bow": {"words": 20, "scales": 1},
    "accept": {"accuracy": 0.8},
}


def install_tiny_backbone():
    """Supply seeded weights for TINY_BACKBONE in the current cache, and return its name."""
    path = get_cache_root() / "weights" / f"{TINY_BACKBONE}.safetensors"
    if not path.exists():
        import timm
        import torch
        from safetensors.torch import save_file

        torch.manual_seed(0)
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(timm.create_model(TINY_BACKBONE).state_dict(), path)
    return TINY_BACKBONE


def run_tiny_pipeline(directory, dataset, **overrides):
    """Run the task's stages into `directory`. `overrides` replace keys of TINY_PARAMS."""
    from scenelab.pipeline.audit import run_audit
    from scenelab.pipeline.encode import run_encode
    from scenelab.pipeline.evaluate import run_evaluate
    from scenelab.pipeline.extract import run_extract
    from scenelab.pipeline.prepare import run_prepare
    from scenelab.pipeline.report import run_report
    from scenelab.pipeline.train_bow import run_train_bow
    from scenelab.pipeline.train_sek import run_train_sek
    from scenelab.pipeline.vocabulary import run_vocabulary
    from scenelab.project.stage_specs import list_supported_methods

    install_tiny_backbone()
    params = validate_params(TINY_PARAMS | {"dataset": str(dataset)} | overrides)
    for run_stage in (run_prepare, run_extract, run_train_sek):
        run_stage(params, directory)
    methods = list_supported_methods(params.task)
    if "bow" in methods:
        for run_stage in (run_vocabulary, run_encode, run_train_bow):
            run_stage(params, directory)
    for method in methods:
        run_evaluate(params, directory, method)
    run_audit(params, directory, "sek")
    run_report(params, directory, methods)
    return params
