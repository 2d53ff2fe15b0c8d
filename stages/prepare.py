"""Validate the dataset's images, and split them for training, validation and testing."""

from pathlib import Path

from scenelab.errors import exit_on_error
from scenelab.pipeline.prepare import run_prepare
from scenelab.project.cache_links import link_feature_files
from scenelab.project.guard import guard_stage
from scenelab.project.preflight import check_params

with exit_on_error():
    check_params(Path())
link_feature_files(Path())  # `dvc checkout` and `dvc pull` write copies.

with guard_stage("prepare") as params:
    run_prepare(params, Path())
