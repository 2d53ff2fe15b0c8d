"""Time scenelab beside its peers: `python -m benchmarks.speed DATASET`."""

import argparse
import random
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from benchmarks.harness import (
    Harness,
    compute_agreement,
    create_sample,
    print_timing,
    print_timing_header,
)
from benchmarks.measure import (
    compute_cosines,
    create_scratch_directory,
    describe_machine,
    print_header,
    print_row,
    run_measured,
)
from scenelab.datasets.manifest import Sample
from scenelab.datasets.prepare import prepare_dataset
from scenelab.images import read_image
from scenelab.methods.bow.vocabulary import learn_vocabulary
from scenelab.params import BowParams, SplitParams
from scenelab.storage.models import write_model

# Each peer, and the package that it needs.
PEER_PACKAGES = {
    "openvino": "openvino",
    "openvino-per-core": "openvino",
    "openvino-int8": "nncf",
    "onnxruntime": "onnxruntime",
    "onnxruntime-per-core": "onnxruntime",
    "onnxruntime-int8": "onnxruntime",
}
MIN_EXACT_COSINE = 0.9999


class SpeedBenchmark:
    """Each `time_` method prints one comparison."""

    def __init__(self, directory: Path, options: argparse.Namespace) -> None:
        self.directory = directory
        self.options = options
        self.harness = Harness(directory)
        self.peers = [peer for peer in options.peers if find_spec(PEER_PACKAGES[peer])]
        samples = prepare_dataset(options.dataset, SplitParams(near_copies=False), 0).samples
        self.samples = list({sample.sha256: sample for sample in samples}.values())
        random.Random(0).shuffle(self.samples)

    def time_siglip_recipe(self) -> None:
        recipe = self.options.recipe
        self._select_samples(0.1)  # The float32 features are needed only for comparison.
        exact = self.harness.time_contender("exact", recipe)
        print_timing_header(f"`{recipe}`, {self._select_samples(1)} images")
        fast = self.harness.time_contender("fast", recipe)
        for timing in (fast, exact):
            print_timing(timing, fast, exact)
        for peer in self.peers:
            print_timing(self.harness.time_contender(peer, recipe), fast, exact)

    def time_paper_recipe(self) -> None:
        print_timing_header(f"VGG-16, `crop`, {self._select_samples(0.2)} images")
        exact, fast, plain = map(self.harness.time_contender, ("exact", "fast", "plain"))
        for timing in (exact, fast, plain):
            print_timing(timing, exact, plain)
        if compute_agreement(exact, plain).min() < MIN_EXACT_COSINE:
            raise SystemExit("the exact backend disagrees with the plain loop")
        print_timing_header(f"VGG-16, `pool` at 448, {self._select_samples(1)} images")
        pool = self.harness.time_contender("exact", "pool")
        print_timing(pool, pool)
        print_timing(plain._replace(name="plain, on `crop`"), pool)

    def time_vgg_peers(self) -> None:
        print_timing_header(f"VGG-16, `crop`, {self._select_samples(0.2)} images")
        fast, exact = map(self.harness.time_contender, ("fast", "exact"))
        for timing in (fast, exact):
            print_timing(timing, fast, exact)
        for peer in self.peers:
            if "int8" not in peer:  # The peers' dynamic int8 doesn't cover convolutions.
                print_timing(self.harness.time_contender(peer), fast, exact)

    def time_cold_start(self) -> None:
        scenelab_command = [sys.executable, "-m", "scenelab"]
        model_path = self.options.model
        if not model_path:
            model_path = self.directory / "model.safetensors"
            run_measured([*scenelab_command, "zero-shot", model_path, "sea", "city"])
        predict_times, import_times = [], []
        for sample in self.samples[:6]:
            command = [*scenelab_command, "predict", model_path, self.options.dataset / sample.path]
            predict_times.append(run_measured(command, SCENELAB_DEVICE="cpu").seconds)
            import_times.append(run_measured([sys.executable, "-c", "import torch"]).seconds)
        # The first prediction compiles the network, and is left out.
        predict_time, import_time = median(predict_times[1:]), median(import_times[1:])
        ratio = predict_time / import_time
        print_header("`predict`, of one new image", "`import torch`", "Ratio")
        print_row(f"{predict_time:.2f} s", f"{import_time:.2f} s", f"{ratio:.2f}")

    def time_large_images(self) -> None:
        self._write_vocabulary()
        mosaic_count = max(2, self.options.photos // 25)
        mosaics = [self._write_mosaic(number) for number in range(mosaic_count)]
        samples_by_format = list(zip(*mosaics, strict=True))
        print_header("Time per image", "1-megapixel JPEG", "12-megapixel JPEG", "12-megapixel HEIC")
        for title, contender in (("`accurate`", "fast"), ("Bag of words", "encode")):
            cells = []
            for samples in samples_by_format:
                self.harness.select_samples(self.directory, list(samples))
                timing = self.harness.time_contender(contender, "accurate")
                cells.append(f"{timing.ms_per_image:,.0f} ms")
            print_row(title, *cells)

    def time_sift(self) -> None:
        self._write_vocabulary()
        image_count = self._select_samples(2)
        if self.options.vlfeat:
            print_timing_header(f"Dense SIFT, one thread, {image_count} images")
            sift = self.harness.time_contender("sift")
            vlfeat = self.harness.time_contender("vlfeat", python=self.options.vlfeat)
            # scenelab's descriptors are RootSIFT, so they are squared for the comparison.
            descriptors = np.load(self.directory / "sift.npy") ** 2
            cosines = compute_cosines(descriptors, np.load(self.directory / "vlfeat.npy"))
            print_timing(sift, sift)
            print_timing(vlfeat, sift, note=f"median {np.median(cosines):.4f} to scenelab's")
        print_timing_header(f"All of `encode`, {image_count} images")
        encode = self.harness.time_contender("encode")
        print_timing(encode, encode)
        print_timing(self.harness.time_contender("opencv"), encode)

    def _select_samples(self, multiple: float) -> int:
        """Select `multiple` times as many images as --photos, and return their count."""
        count = max(2, int(multiple * self.options.photos))
        self.harness.select_samples(self.options.dataset, self.samples[:count])
        return self.harness.image_count

    def _write_mosaic(self, number: int) -> list[Sample]:
        """Tile 64 images, for detail at every pixel, into a small JPEG, a large JPEG and a HEIC."""
        mosaic = Image.new("RGB", (4000, 3000))
        for index, sample in enumerate(random.Random(number).choices(self.samples, k=64)):
            tile = read_image(self.options.dataset / sample.path, short=500)
            row, column = divmod(index, 8)
            mosaic.paste(ImageOps.fit(tile, (500, 375)), (column * 500, row * 375))
        names = ("small.jpg", "large.jpg", "large.heic")
        paths = [self.directory / f"{number}-{name}" for name in names]
        mosaic.resize((1152, 864)).save(paths[0], quality=90)
        mosaic.save(paths[1], quality=90)
        pillow_heif.from_pillow(mosaic).save(paths[2], enc_params={"preset": "ultrafast"})
        return [create_sample(path) for path in paths]

    def _write_vocabulary(self) -> None:
        vocabulary = learn_vocabulary(self.options.dataset, self.samples[:100], BowParams(), 0)
        write_model(self.directory / "vocabulary.safetensors", vocabulary)


TABLES: dict[str, Callable[[SpeedBenchmark], None]] = {
    "accurate": SpeedBenchmark.time_siglip_recipe,
    "paper": SpeedBenchmark.time_paper_recipe,
    "vgg": SpeedBenchmark.time_vgg_peers,
    "start": SpeedBenchmark.time_cold_start,
    "large": SpeedBenchmark.time_large_images,
    "sift": SpeedBenchmark.time_sift,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument(
        "--recipe", choices=["accurate", "large"], default="accurate", help="for `accurate`"
    )
    parser.add_argument("--peers", nargs="*", choices=PEER_PACKAGES, default=list(PEER_PACKAGES))
    parser.add_argument("--photos", type=int, default=200, help="`crop` takes a fifth as many")
    parser.add_argument("--model", type=Path, help="for `start`, instead of a zero-shot model")
    parser.add_argument(
        "--vlfeat", metavar="PYTHON", help="an interpreter with cyvlfeat and Pillow"
    )
    options = parser.parse_args()
    with create_scratch_directory() as directory:
        benchmark = SpeedBenchmark(directory, options)
        print(describe_machine())
        for name in options.only:
            TABLES[name](benchmark)


if __name__ == "__main__":
    main()
