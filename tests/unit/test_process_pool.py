"""Worker processes."""

import os
from contextlib import closing
from functools import partial

import pytest

from scenelab.process_pool import ProcessPool, WorkerExitError


def test_pool_reports_exceptions_and_the_death_of_a_process():
    with closing(ProcessPool(1, {"WORKER_SETTING": "on"})) as pool:
        assert pool.run_function(partial(os.getenv, "WORKER_SETTING")) == "on"
        assert pool.run_function(partial(print, "stray output", flush=True)) is None
        with pytest.raises(ValueError, match="invalid literal"):
            pool.run_function(partial(int, "text"))
        with pytest.raises(WorkerExitError, match="ended with status 3"):
            pool.run_function(partial(os._exit, 3))
