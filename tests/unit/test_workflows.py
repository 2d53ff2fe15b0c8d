"""This repository's GitHub workflow, and the one that `init` writes."""

import pytest

from scenelab.params import parse_yaml
from scenelab.storage.cache import get_kind_directory
from tests.projects import REPOSITORY


@pytest.fixture(params=[".github/workflows/ci.yml", "scenelab/project/gate.yml"])
def jobs(request):
    return parse_yaml((REPOSITORY / request.param).read_bytes(), request.param)["jobs"].values()


def find_steps(jobs, action):
    steps = [step for job in jobs for step in job["steps"] if action in step.get("uses", "")]
    assert steps
    return steps


def test_every_job_takes_python_from_the_version_file(jobs):
    for job in jobs:
        (step,) = find_steps([job], "actions/setup-python")
        assert step["with"] == {"python-version-file": ".python-version"}


def test_every_job_installs_torch_without_cuda(jobs):
    for job in jobs:
        (step,) = [step for step in job["steps"] if "install" in step.get("run", "")]
        index_url = step.get("env", {}).get("PIP_EXTRA_INDEX_URL", "")
        assert "TORCH=cpu" in step["run"] or index_url.endswith("/whl/cpu")


def test_cache_holds_only_directories_without_pixels(jobs):
    expected_paths = {
        f"~/.cache/scenelab/{get_kind_directory('features').name}",
        f"~/.cache/scenelab/{get_kind_directory('networks').name}",
    }
    for step in find_steps(jobs, "actions/cache/"):
        assert set(step["with"]["path"].split()) == expected_paths


def test_runs_share_one_cache_entry_for_the_weights(jobs):
    (step,) = find_steps(jobs, "actions/cache@")
    assert step["with"]["path"] == "~/.cache/huggingface/hub"
    assert "github.run_id" not in step["with"]["key"]


def test_caches_of_earlier_releases_are_not_restored(jobs):
    (restore_step,) = find_steps(jobs, "actions/cache/restore")
    (save_step,) = find_steps(jobs, "actions/cache/save")
    key_prefix = restore_step["with"]["restore-keys"]
    assert save_step["with"]["key"].startswith(key_prefix)
    assert not "scenelab-1234-1".startswith(key_prefix)


def test_artifacts_are_uploaded_only_in_a_private_repository(jobs):
    for step in find_steps(jobs, "actions/upload-artifact"):
        assert step["if"] == "always() && github.event.repository.private"
