"""Fit one linear SVM for each class to the stored encodings."""

from pathlib import Path

from scenelab.pipeline.train_bow import run_train_bow
from scenelab.project.cache_links import link_feature_files
from scenelab.project.guard import guard_stage

link_feature_files(Path())
with guard_stage("train_bow") as params:
    run_train_bow(params, Path())
