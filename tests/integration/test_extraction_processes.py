"""Extraction in real processes that are killed, run out of disk, overlap or run edited code."""

import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

from tests.projects import REPOSITORY, draw_dataset, run_command
from tests.thumbnail_extractor import count_cached_images

pytestmark = pytest.mark.usefixtures("cache")
IMAGE_COUNT = 40


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return draw_dataset(tmp_path_factory.mktemp("dataset"), numbers=range(IMAGE_COUNT // 2))


def build_command(dataset, output_path, seconds_per_image=0.0):
    arguments = map(str, (dataset, output_path, seconds_per_image))
    return [sys.executable, "-m", "tests.thumbnail_extractor", *arguments]


def extract_and_count(dataset, output_path, source_directory=REPOSITORY):
    """Return the number of images that were not cached."""
    return int(run_command(source_directory, *build_command(dataset, output_path)).split()[0])


@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT])
def test_stopped_run_resumes_to_the_same_bytes(dataset, tmp_path, cache, stop_signal):
    output_path = tmp_path / "output/features.h5"
    command = build_command(dataset, output_path, 0.4)
    # A test suite that runs as a background job ignores SIGINT, and its children inherit that.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=REPOSITORY, preexec_fn=restore_sigint) as process:
        while process.poll() is None and count_cached_images() < 3:
            time.sleep(0.01)
        process.send_signal(stop_signal)
    assert not output_path.exists()

    assert 0 < extract_and_count(dataset, output_path) <= IMAGE_COUNT - 3
    assert list(output_path.parent.iterdir()) == [output_path]
    shutil.rmtree(cache)
    extract_and_count(dataset, tmp_path / "uninterrupted.h5")
    assert output_path.read_bytes() == (tmp_path / "uninterrupted.h5").read_bytes()


@pytest.mark.parametrize("is_cached", [False, True])
def test_full_disk_is_an_error_that_leaves_no_output(dataset, tmp_path, cache, is_cached):
    output_path = tmp_path / "output/features.h5"
    if is_cached:
        extract_and_count(dataset, tmp_path / "features.h5")
    limit_file_size = ("sh", "-c", 'ulimit -f 40; exec "$@"', "sh")
    command = build_command(dataset, output_path)
    output = run_command(REPOSITORY, *limit_file_size, *command, status=1)
    assert f"can't write {output_path if is_cached else cache}" in output
    assert not any(output_path.parent.iterdir())
    assert extract_and_count(dataset, output_path) == (0 if is_cached else IMAGE_COUNT)


def test_concurrent_runs_share_one_cache(dataset, tmp_path):
    first, second = tmp_path / "first.h5", tmp_path / "second.h5"
    commands = [build_command(dataset, path, 0.02) for path in (first, second)]
    processes = [subprocess.Popen(command, cwd=REPOSITORY) for command in commands]
    assert [process.wait() for process in processes] == [0, 0]
    assert first.read_bytes() == second.read_bytes()


def test_code_edit_invalidates_the_cache_only_if_it_changes_features(dataset, tmp_path):
    source_directory = tmp_path / "source"
    for name in ("scenelab", "tests"):
        ignore = shutil.ignore_patterns("released")
        shutil.copytree(REPOSITORY / name, source_directory / name, ignore=ignore)
    images_module = source_directory / "scenelab/images.py"
    original_source = images_module.read_text()

    def extract_with_appended_code(code):
        images_module.write_text(f"{original_source}\n{code}\n")
        return extract_and_count(dataset, tmp_path / "features.h5", source_directory)

    def wrap_read_image(condition, replacement):
        return (
            "def read_image(source, *args, original=read_image, **kwargs):\n"
            "    image = original(source, *args, **kwargs)\n"
            f"    return {replacement} if {condition} else image"
        )

    assert extract_with_appended_code("") == IMAGE_COUNT
    assert extract_with_appended_code("# A comment.") == 0
    rotate_heic = wrap_read_image("b'ftypheic' in source", "image.rotate(180)")
    assert extract_with_appended_code(rotate_heic) == IMAGE_COUNT
    brighten_all = wrap_read_image("True", "image.point(lambda value: value + 1)")
    assert extract_with_appended_code(brighten_all) == IMAGE_COUNT
    assert extract_with_appended_code("# The original code again.") == 0
    extractor_module = source_directory / "tests/thumbnail_extractor.py"
    extractor_module.write_text(extractor_module.read_text().replace("(16, 16)", "(16, 16), 0"))
    assert extract_with_appended_code("# Another resampling filter.") == IMAGE_COUNT
