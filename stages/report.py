"""Write the HTML report of the named methods' results, and print its summary."""

import sys
from pathlib import Path

from scenelab.pipeline.report import run_report
from scenelab.project.cache_links import link_feature_files
from scenelab.project.guard import guard_stage

link_feature_files(Path())
with guard_stage("report") as params:
    run_report(params, Path(), methods=sys.argv[1:])
