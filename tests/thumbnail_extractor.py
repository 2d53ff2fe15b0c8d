"""An extractor whose features are 16 x 16 thumbnails, and a script that runs it.

Usage: python -m tests.thumbnail_extractor DATASET OUTPUT SECONDS_PER_IMAGE
"""

import hashlib
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from scenelab.datasets.manifest import Sample
from scenelab.errors import exit_on_error
from scenelab.extraction.run import extract_dataset
from scenelab.images import read_image
from scenelab.parallel import get_cpu_count
from scenelab.storage.cache import get_kind_directory
from scenelab.storage.record_store import SLOT, SLOT_COUNT


class ThumbnailExtractor:
    device = "cpu"
    batch_size = 1

    def __init__(self, seconds_per_image=0.0, white_level=None):
        self.seconds_per_image = seconds_per_image
        self.white_level = white_level
        self.identity = {"name": "thumbnails"}
        if white_level:
            self.identity["white_level"] = white_level

    def read_image(self, source):
        return read_image(source, white_level=self.white_level)

    def extract_features(self, images, *, use_all_cores=False):
        time.sleep(self.seconds_per_image * len(images))
        copies = [Image.fromarray(np.asarray(image)) for image in images]
        return np.stack([np.asarray(image.resize((16, 16)), np.float16) for image in copies])


def list_samples(dataset):
    """Return a sample for each file in the class directories of `dataset`."""
    samples = []
    for path in sorted(dataset.glob("*/*")):
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
        samples.append(Sample(f"{path.parent.name}/{path.name}", path.parent.name, "train", sha256))
    return samples


def count_cached_images():
    segments = get_kind_directory("features").glob("*/*.records")
    return sum(np.count_nonzero(np.fromfile(path, SLOT, SLOT_COUNT)["key"]) for path in segments)


if __name__ == "__main__":
    dataset, output_path, seconds = Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3])
    # The delay grows with the number of threads, so that a run lasts as long on any machine.
    create_extractor = partial(ThumbnailExtractor, seconds * get_cpu_count() / 2)
    with exit_on_error():
        extract_dataset(create_extractor, dataset, list_samples(dataset), output_path)
