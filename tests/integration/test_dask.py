import shutil
import socket
import subprocess
import sys
import threading
import time
from functools import partial

import dask
import pytest
from distributed import LocalCluster

from scenelab.datasets.manifest import read_sample_bytes
from scenelab.errors import ScenelabError
from scenelab.extraction.network_extractor import NetworkExtractor
from scenelab.extraction.run import extract_dataset
from scenelab.params import ExtractParams
from tests.projects import REPOSITORY, SMALL_VIT, draw_dataset
from tests.thumbnail_extractor import ThumbnailExtractor, count_cached_images, list_samples


@pytest.fixture
def start_workers(monkeypatch):
    """Starts worker processes for a real scheduler on loopback, and returns them."""
    workers = []

    def start_processes(count, directory=REPOSITORY):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        workers.extend(subprocess.Popen(command, cwd=directory) for _ in range(count))
        cluster.wait_for_workers(count, timeout=120)
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", cluster.scheduler_address)
        return workers

    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield start_processes
        for worker in workers:
            worker.kill()
            worker.wait()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return draw_dataset(tmp_path_factory.mktemp("dataset"), numbers=range(20))


@pytest.fixture
def extract_cold(dataset, tmp_path, cache):
    """Extracts the dataset with an empty cache, and returns the feature file's bytes."""

    def extract_with_empty_cache(create_extractor, root=dataset):
        shutil.rmtree(cache, ignore_errors=True)
        extract_dataset(create_extractor, root, list_samples(dataset), tmp_path / "features.h5")
        return (tmp_path / "features.h5").read_bytes()

    return extract_with_empty_cache


def test_workers_match_a_local_run_even_if_one_is_killed(
    start_workers, extract_cold, cache, capsys
):
    settings = ExtractParams(backbone=SMALL_VIT, cells="pool", size=56)
    create_network_extractor = partial(NetworkExtractor, settings)
    expected_network_features = extract_cold(create_network_extractor)
    expected_thumbnails = extract_cold(ThumbnailExtractor)
    workers = start_workers(2)
    assert extract_cold(create_network_extractor) == expected_network_features
    assert "2 Dask workers" in capsys.readouterr().out

    def kill_worker_during_run():
        while not count_cached_images():
            time.sleep(0.01)
        workers[0].kill()

    shutil.rmtree(cache)
    threading.Thread(target=kill_worker_during_run, daemon=True).start()
    assert extract_cold(partial(ThumbnailExtractor, 0.2)) == expected_thumbnails
    assert workers[0].poll() is not None


def test_files_are_sent_only_to_workers_that_cannot_read_them(
    start_workers, extract_cold, dataset, tmp_path, monkeypatch
):
    expected = extract_cold(ThumbnailExtractor)
    sent_samples = []
    start_workers(1)

    def read_on_client(_, sample):
        sent_samples.append(sample)
        return read_sample_bytes(dataset, sample)

    monkeypatch.setattr("scenelab.extraction.dask_worker.read_sample_bytes", read_on_client)
    assert extract_cold(ThumbnailExtractor) == expected
    assert not sent_samples
    assert extract_cold(ThumbnailExtractor, tmp_path / "not mounted") == expected
    assert len(sent_samples) == 40


def test_run_stops_if_every_worker_pauses_for_memory(start_workers, extract_cold, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE", "0.0001")
    monkeypatch.setattr("scenelab.extraction.dask_executor.RESULT_TIMEOUT_SECONDS", 1)
    start_workers(1)
    with pytest.raises(ScenelabError, match="--memory-limit 0"):
        extract_cold(partial(ThumbnailExtractor, 0.1))


@pytest.mark.parametrize("edited_module", ["pyramid.py", "version.py"])
def test_worker_with_another_scenelab_version_is_refused(
    start_workers, extract_cold, tmp_path, edited_module
):
    package = shutil.copytree(REPOSITORY / "scenelab", tmp_path / "other/scenelab")
    (package / edited_module).write_text("")
    start_workers(1, package.parent)
    with pytest.raises(ScenelabError, match=r"worker .* has scenelab version"):
        extract_cold(ThumbnailExtractor)


def test_scheduler_on_another_python_is_refused_before_it_is_sent_any_code(
    start_workers, extract_cold, monkeypatch
):
    start_workers(1)
    # The scheduler runs in this process, so these patches reach it.
    monkeypatch.setattr(
        "distributed.versions.get_system_info", lambda: {"python": "3.11.7.final.0"}
    )
    monkeypatch.setattr("distributed.Client.run_on_scheduler", pytest.fail)
    with pytest.raises(ScenelabError, match=r"scheduler runs Python 3\.11, but this run uses"):
        extract_cold(ThumbnailExtractor)


def test_unreachable_scheduler_is_named(extract_cold, monkeypatch):
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", address)
        with pytest.raises(ScenelabError, match=f"can't reach the Dask scheduler at {address}"):
            extract_cold(ThumbnailExtractor)
