"""A multi-label model on the tiny backbone, whose labels are the colour channels that are high."""

from scenelab.params import validate_params
from tests.commands import BLUE, RED, draw_colour_image
from tests.tiny_pipeline import TINY_PARAMS, install_tiny_backbone

COLOURS_BY_LABEL_SET = {"red": RED, "blue": BLUE, "blue;red": (200, 40, 200), "none": (40, 40, 40)}


def train_colour_label_model(directory):
    """Train a model on COLOURS_BY_LABEL_SET, and return its path."""
    from scenelab.pipeline.extract import run_extract
    from scenelab.pipeline.prepare import run_prepare
    from scenelab.pipeline.train_sek import run_train_sek

    dataset = directory / "dataset"
    dataset.mkdir()
    rows = ["path,label"]
    for set_index, (label_set, colour) in enumerate(COLOURS_BY_LABEL_SET.items()):
        for index in range(15):
            name = f"{set_index}-{index}.png"
            draw_colour_image(colour, seed=(set_index, index)).save(dataset / name)
            rows.append(f"{name},{label_set}")
    (dataset / "labels.csv").write_text("\n".join(rows))
    install_tiny_backbone()
    overrides = {"task": "multilabel", "split": {"near_copies": False}, "accept": {"accuracy": 0.9}}
    params = validate_params(TINY_PARAMS | overrides | {"dataset": str(dataset)})
    for run_stage in (run_prepare, run_extract, run_train_sek):
        run_stage(params, directory / "project")
    return directory / "project/models/sek.safetensors"
