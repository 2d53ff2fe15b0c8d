"""Encode every image as a bag of visual words."""

from pathlib import Path

from scenelab.pipeline.encode import run_encode
from scenelab.project.guard import guard_stage

with guard_stage("encode") as params:
    run_encode(params, Path())
