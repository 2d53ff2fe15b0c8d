"""Extract the frozen backbone's features for every pyramid cell of every image."""

from pathlib import Path

from scenelab.pipeline.extract import run_extract
from scenelab.project.guard import guard_stage

with guard_stage("extract") as params:
    run_extract(params, Path())
