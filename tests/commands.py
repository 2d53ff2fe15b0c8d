"""Run scenelab's commands in the test process, and build a model that gives every decision."""

import json
import re

import numpy as np
from PIL import Image
from typer.testing import CliRunner

from scenelab.cli.app import app
from scenelab.params import flatten_params, validate_params
from tests.projects import REPOSITORY
from tests.tiny_pipeline import TINY_PARAMS, install_tiny_backbone

BOW_MODEL_PATH = REPOSITORY / "tests/released/1/bow-fisher.safetensors"
RED, BLUE, GREEN = (200, 40, 40), (40, 40, 200), (40, 200, 40)
# The colour model can't separate its two blue classes, and has seen nothing green.
COLOURS_BY_CLASS = {"red": RED, "blue-a": BLUE, "blue-b": BLUE}
COLOURS_BY_DECISION = {"accept": RED, "review": BLUE, "unknown": GREEN}


def invoke_command(*arguments, status=0):
    """Run `scenelab *arguments`, check its exit status, and return Typer's result."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def list_python_examples(page_path):
    """Return the Python code blocks of a Markdown file."""
    return re.findall(r"```python\n(.*?)```", page_path.read_text("utf-8"), re.S)


def read_documented_example(keyword):
    """Return the one Python code block of docs/models.md that contains `keyword`."""
    blocks = list_python_examples(REPOSITORY / "docs/models.md")
    (block,) = (block for block in blocks if keyword in block)
    return block


def draw_colour_image(colour, seed):
    """Return a 64 x 64 image of `colour` with seeded noise."""
    noise = np.random.default_rng(seed).integers(-30, 31, (64, 64, 3))
    return Image.fromarray((noise + colour).astype(np.uint8))


def train_colour_model(directory):
    """Train the tiny backbone's SEK model on COLOURS_BY_CLASS, and return the model's path."""
    from scenelab.pipeline.extract import run_extract
    from scenelab.pipeline.prepare import run_prepare
    from scenelab.pipeline.train_sek import run_train_sek

    dataset = directory / "dataset"
    for class_index, (label, colour) in enumerate(COLOURS_BY_CLASS.items()):
        (dataset / label).mkdir(parents=True)
        for index in range(20):
            image = draw_colour_image(colour, seed=(class_index, index))
            image.save(dataset / label / f"{index}.png")
    install_tiny_backbone()
    overrides = {"split": {"near_copies": False}, "accept": {"accuracy": 0.9}}
    params = validate_params(TINY_PARAMS | overrides | {"dataset": str(dataset)})
    for run_stage in (run_prepare, run_extract, run_train_sek):
        run_stage(params, directory / "project")
    return directory / "project/models/sek.safetensors"


def format_overrides(values):
    """Return the `-S` options that set the nested parameter `values`."""
    settings = [f"{name}={json.dumps(value)}" for name, value in flatten_params(values).items()]
    return [word for setting in settings for word in ("-S", setting)]


def write_tagged_dataset(directory, image_count=48):
    """Write images whose left half may be red and right half blue. Return their labels by path."""
    directory.mkdir(parents=True)
    tags = {}
    for index in range(image_count):
        has_red, has_blue = index % 2 == 1, index % 4 >= 2
        image = draw_colour_image(RED if has_red else GREEN, seed=index)
        right_half = draw_colour_image(BLUE if has_blue else GREEN, seed=(index, 1))
        image.paste(right_half, (32, 0))
        path = directory / f"{index:02}.png"
        image.save(path)
        tags[path] = [name for name, is_on in (("blue", has_blue), ("red", has_red)) if is_on]
    rows = [f"{path.name},{';'.join(names) or 'none'}\n" for path, names in tags.items()]
    (directory / "labels.csv").write_text("path,labels\n" + "".join(rows))
    return tags
