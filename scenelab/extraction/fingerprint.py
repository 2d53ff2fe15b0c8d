"""Fingerprints of feature code, so that changed code is never served cached features.

Whenever the installed code differs, the extractor runs on the images in `probes/`. Code that gives
the same results gets the same fingerprint, so only a change to the features costs a new extraction.
"""

import copy
import hashlib
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from scenelab.extraction.extractor import Extractor
from scenelab.extraction.feature_cache import remove_white_level
from scenelab.images import UnreadableImageError, uses_white_level
from scenelab.storage.cache import Cache, decode_arrays, encode_arrays
from scenelab.version import get_full_version, is_modified_since_import, list_source_files

# One file for each decoding path, drawn by tests/probes.py.
PROBE_DIRECTORY = Path(__file__).parent / "probes"
# Features are extracted from these probes; the others are only decoded.
FEATURE_PROBES = ("large.jpg", "tall.png")
# 16-bit probes use these in place of the extractor's white level, which varies between datasets.
PROBE_WHITE_LEVELS = (None, 2**14 - 1)
# The relative difference between features that another processor's rounding can cause.
FEATURE_TOLERANCE = 3e-4
FLOAT16_FEATURE_TOLERANCE = 3e-3  # Three times the machine epsilon of float16.


class ProbeResult(NamedTuple):
    pixel_digest: str
    features: np.ndarray


def resolve_fingerprint(identity: Mapping[str, Any], run_on_worker: Callable[..., Any]) -> str:
    """Return the fingerprint of an extractor's code, running the probes if that code is new.

    Args:
        identity: The extractor's `identity`.
        run_on_worker: Calls a function with the extractor, where the extractor is loaded.
    """
    index = FingerprintIndex(identity)
    code_digest = run_on_worker(_hash_worker_code)
    fingerprint = index.find_fingerprint(code_digest)
    return fingerprint or index.register_probes(code_digest, run_on_worker(run_probes))


def _hash_worker_code(_: Extractor) -> str | None:
    return hash_installed_code()


def hash_installed_code() -> str | None:
    """Return a digest of scenelab's source and the installed libraries' versions.

    Returns None if a source file changed after import, since it may differ from the running code.
    """
    libraries = [path.name for entry in sys.path for path in Path(entry).glob("*.dist-info")]
    digest = hashlib.sha256(f"{get_full_version()} {sorted(libraries)}".encode()).hexdigest()
    return None if any(map(is_modified_since_import, list_source_files())) else digest


def run_probes(extractor: Extractor) -> ProbeResult:
    """Decode every probe image, and extract the features of FEATURE_PROBES."""
    digest = hashlib.sha256()
    feature_inputs = []
    for path in sorted(PROBE_DIRECTORY.glob("[!.]*")):
        digest.update(path.name.encode())
        images = _decode_probe(extractor, path.read_bytes())
        for image in images:
            digest.update(f"{image.size}".encode() + image.tobytes())
        if path.name in FEATURE_PROBES:
            feature_inputs += images
    return ProbeResult(digest.hexdigest(), extractor.extract_features(feature_inputs))


def _decode_probe(extractor: Extractor, data: bytes) -> list[Image.Image]:
    white_levels = PROBE_WHITE_LEVELS if uses_white_level(data) else (None,)
    probed_extractor = copy.copy(extractor)  # Other threads may be using `extractor`.
    images = []
    for white_level in white_levels:
        probed_extractor.white_level = white_level
        with suppress(UnreadableImageError):  # This build of Pillow may lack the format.
            images.append(probed_extractor.read_image(data))
    return images


class FingerprintIndex:
    """The fingerprints that have been recorded for one extractor `identity`."""

    def __init__(self, identity: Mapping[str, Any]) -> None:
        self._identity = remove_white_level(identity)
        self._by_code_digest = Cache("features", {"fingerprints": self._identity})

    def find_fingerprint(self, code_digest: str | None) -> str | None:
        """Return the fingerprint recorded for a result of `hash_installed_code`, if any."""
        value = self._by_code_digest.get(code_digest) if code_digest else None
        if value is None:
            return None
        pixel_digest, fingerprint = value.decode().split()
        # Reading the probe's entry marks it as used, which protects it from pruning.
        self._open_probe_cache(pixel_digest).get(fingerprint)
        return fingerprint

    def register_probes(self, code_digest: str | None, result: ProbeResult) -> str:
        """Return the fingerprint of earlier probes that match `result`, or else a new one.

        The fingerprint is recorded for `code_digest`, unless that is None.
        """
        probe_cache = self._open_probe_cache(result.pixel_digest)
        is_float16 = self._identity.get("precision") == "float16"
        tolerance = FLOAT16_FEATURE_TOLERANCE if is_float16 else FEATURE_TOLERANCE
        for value in probe_cache.iter_values():
            if _are_close(decode_arrays(value)["features"], result.features, tolerance):
                fingerprint = _compute_fingerprint(result.pixel_digest, value)
                break
        else:
            value = encode_arrays(features=result.features)
            fingerprint = _compute_fingerprint(result.pixel_digest, value)
            probe_cache.try_put(fingerprint, value)
        if code_digest:
            record = f"{result.pixel_digest} {fingerprint}"
            self._by_code_digest.try_put(code_digest, record.encode())
        return fingerprint

    def _open_probe_cache(self, pixel_digest: str) -> Cache:
        return Cache("features", {"probes": self._identity, "pixels": pixel_digest})


def _compute_fingerprint(pixel_digest: str, encoded_features: bytes) -> str:
    return hashlib.sha256(pixel_digest.encode() + encoded_features).hexdigest()


def _are_close(expected: np.ndarray, actual: np.ndarray, tolerance: float) -> bool:
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return False
    expected, actual = expected.astype(float), actual.astype(float)
    return bool(np.linalg.norm(expected - actual) <= tolerance * np.linalg.norm(expected))
