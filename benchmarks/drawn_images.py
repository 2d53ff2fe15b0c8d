"""JPEG datasets for benchmarks that must run without any real one."""

from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops

from scenelab.datasets.demo import SCENES, draw_scene
from scenelab.parallel import map_in_threads

WEB_SIZE = (816, 612)  # 0.5 megapixels.
CAMERA_SIZE = (4000, 3000)
NOISE_LEVELS = 14  # Gives about 2 bits a pixel, as photographs have.
JPEG_QUALITY = 90


def write_drawn_images(
    root: Path, image_count: int, size: tuple[int, int], distinct_count: int | None = None
) -> list[Path]:
    """Write `image_count` files into class directories below `root`, and return their paths.

    With `distinct_count`, only that many are drawn. The others repeat their pixels in files that
    differ by a comment, which is much quicker to set up and costs a decoder the same.
    """
    noise = np.random.default_rng(0).integers(0, NOISE_LEVELS, (size[1], size[0]), np.uint8)
    noise_image = Image.fromarray(noise).convert("RGB")
    classes = list(SCENES)

    def encode_image(number: int) -> bytes:
        scene = draw_scene(classes[number % len(classes)], number).resize(size)
        file = BytesIO()
        ImageChops.add(scene, noise_image).save(file, "JPEG", quality=JPEG_QUALITY)
        return file.getvalue()

    contents = list(map_in_threads(encode_image, range(distinct_count or image_count)))
    paths = []
    for number in range(image_count):
        path = root / classes[number % len(classes)] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        jpeg = contents[number % len(contents)]
        comment_segment = b"\xff\xfe\x00\x0a" + number.to_bytes(8)
        path.write_bytes(jpeg[:2] + comment_segment + jpeg[2:])
        paths.append(path)
    return paths
