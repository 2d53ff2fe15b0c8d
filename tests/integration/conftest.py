"""Fixtures that need real DVC, pretrained weights or a browser."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.firefox import run_firefox
from tests.projects import commit_all, create_checkout, run_command, set_params


@pytest.fixture(scope="session")
def trained(tmp_path_factory, dataset_directory):
    """A project after a real `dvc repro` with VGG-16's real weights. Read-only."""
    project = create_checkout(tmp_path_factory.mktemp("trained"))
    small_settings = {"extract.size": 64, "extract.levels": 2, "bow.words": 20}
    set_params(project, {"dataset": str(dataset_directory), **small_settings})
    run_command(project, "dvc", "repro")
    commit_all(project)
    return project


@pytest.fixture
def project(trained, tmp_path):
    """A writable copy of `trained`."""
    return Path(shutil.copytree(trained, tmp_path / "project"))


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium."""
    path = find_browser("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-background-networking"]
        )


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    """The connection to a headless Firefox, which `FirefoxPage` takes."""
    path = find_browser("firefox-esr", "firefox")
    with run_firefox(path, tmp_path_factory.mktemp("firefox")) as send_command:
        yield send_command


def find_browser(*names):
    """Return the path of one of the programs. Without any, skip the test locally and fail in CI."""
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None and os.environ.get("CI"):
        pytest.fail(f"{names[0]} is not on PATH")
    if path is None:
        pytest.skip(f"{names[0]} is not on PATH")
    return path
