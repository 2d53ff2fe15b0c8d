"""Fit SEK's head to the stored features and the classes' names."""

from pathlib import Path

from scenelab.pipeline.train_sek import run_train_sek
from scenelab.project.cache_links import link_feature_files
from scenelab.project.guard import guard_stage

link_feature_files(Path())
with guard_stage("train_sek") as params:
    run_train_sek(params, Path())
