"""`scenelab predict --output` as a process that is killed."""

import subprocess

from scenelab.files import parse_csv
from tests.commands import BOW_MODEL_PATH, invoke_command
from tests.projects import draw_dataset

IMAGE_COUNT = 40


def test_killed_run_leaves_no_table_and_the_next_run_resumes(tmp_path, cache):
    images = draw_dataset(tmp_path / "images", ["city"], range(IMAGE_COUNT))
    table_path = tmp_path / "table.csv"
    arguments = ["predict", BOW_MODEL_PATH, images, "--output", table_path, "--json"]
    with subprocess.Popen(["scenelab", *arguments], stdout=subprocess.PIPE) as process:
        for _ in range(4):  # An image is stored before the next one is printed.
            assert process.stdout.readline()
        process.kill()
    assert not table_path.exists()

    assert len(invoke_command(*arguments).stdout.splitlines()) <= IMAGE_COUNT - 3
    assert len(list(parse_csv(table_path.read_bytes()))) == IMAGE_COUNT
