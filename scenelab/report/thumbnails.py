"""The thumbnails that the report embeds. It links to the dataset's files for other images."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import PIL

from scenelab.datasets.manifest import Sample, read_sample_bytes
from scenelab.images import UnreadableImageError, read_image
from scenelab.parallel import map_in_threads, track_progress
from scenelab.storage.record_store import RecordStore
from scenelab.version import get_full_version

THUMBNAIL_SIZE = 384
JPEG_QUALITY = 70
# The formats that every browser can display from a link.
LINKABLE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp")
MAX_LINKABLE_THUMBNAILS = 400
MAX_UNLINKABLE_THUMBNAILS = 1000  # Higher, since the page can show these in no other way.


def create_thumbnails(
    root: Path,
    samples: Sequence[Sample],
    max_total_length: int,
    white_level: int | None = None,
    can_link: bool = True,
) -> dict[str, str]:
    """Create thumbnails for the first samples, starting with formats that browsers can't display.

    Args:
        root: The dataset directory.
        samples: The candidates, in descending priority. Those without a digest are skipped.
        max_total_length: The limit on the total length of the returned strings.
        white_level: The dataset's white level for 16-bit images.
        can_link: False if the page can't link to `root`, so that every format counts as unlinkable.

    Returns:
        A base64-encoded JPEG for each selected sample, by path.

    Raises:
        ScenelabError: If a file is missing or has changed since `prepare`.
    """
    linkable, unlinkable = [], []
    for sample in samples:
        if not sample.sha256:
            continue
        if can_link and sample.path.lower().endswith(LINKABLE_SUFFIXES):
            linkable.append(sample)
        else:
            unlinkable.append(sample)
    selected = unlinkable[:MAX_UNLINKABLE_THUMBNAILS] + linkable[:MAX_LINKABLE_THUMBNAILS]

    namespace = {
        "size": THUMBNAIL_SIZE,
        "quality": JPEG_QUALITY,
        "white_level": white_level,
        "versions": [get_full_version(), PIL.__version__],
    }
    store = RecordStore("thumbnails", namespace)
    digests = [sample.sha256 for sample in selected]
    jpegs = dict(zip(digests, store.get_many(digests), strict=True))
    uncached = {sample.sha256: sample for sample in selected if jpegs[sample.sha256] is None}
    encoded = map_in_threads(
        lambda sample: _try_encode_thumbnail(root, sample, white_level), uncached.values()
    )
    new_jpegs = dict(
        zip(uncached, track_progress(encoded, len(uncached), "Thumbnails"), strict=True)
    )
    store.try_put_many({digest: jpeg for digest, jpeg in new_jpegs.items() if jpeg})
    jpegs.update(new_jpegs)

    thumbnails = {}
    total_length = 0
    for sample in selected:
        encoded_jpeg = base64.b64encode(jpegs[sample.sha256] or b"").decode()
        total_length += len(encoded_jpeg)
        if total_length > max_total_length:
            break
        if encoded_jpeg:
            thumbnails[sample.path] = encoded_jpeg
    return thumbnails


def encode_thumbnail(
    source: bytes | Path, size: int = THUMBNAIL_SIZE, white_level: int | None = None
) -> bytes:
    """Return a JPEG of the image with no metadata, at most `size` pixels on its longer side.

    Args:
        source: An image file's contents or path.
        size: The limit on the width and the height. A smaller image is not enlarged.
        white_level: The sample value that a 16-bit image shows as white.

    Raises:
        UnreadableImageError: If `source` can't be decoded.
    """
    image = read_image(source, long=size, preview=True, white_level=white_level)
    image.thumbnail((size, size))
    buffer = io.BytesIO()
    # Pillow would copy the file's comment, which may be private.
    image.save(buffer, "jpeg", quality=JPEG_QUALITY, optimize=True, comment=b"")
    return buffer.getvalue()


def _try_encode_thumbnail(root: Path, sample: Sample, white_level: int | None) -> bytes:
    """Return the sample's thumbnail, or no bytes if its file can't be decoded."""
    try:
        return encode_thumbnail(read_sample_bytes(root, sample), white_level=white_level)
    except UnreadableImageError:
        return b""
