"""Locate, verify and repair a backbone's weights and tokenizer files."""

import sys
from functools import cache
from pathlib import Path

from safetensors import SafetensorError, safe_open

from scenelab.backbones import hub
from scenelab.backbones.registry import BACKBONES, WEIGHTS_FILE, BackboneSpec, get_backbone_spec
from scenelab.errors import ScenelabError
from scenelab.files import get_cache_root, hash_file
from scenelab.storage.cache import Cache


def find_weights(backbone: str, file_name: str = WEIGHTS_FILE) -> Path:
    """Return the path of an intact file of the backbone's repository.

    A file that the user supplied in the cache's `weights/` directory takes precedence, and is never
    modified. Otherwise the hub's file is downloaded on first use, and again if it is damaged.

    Args:
        backbone: The value of `extract.backbone`.
        file_name: `WEIGHTS_FILE` or `TOKENIZER_FILE`.

    Raises:
        ScenelabError: If the backbone is unknown, the supplied file is damaged, or an intact file
            can't be downloaded.
    """
    spec = get_backbone_spec(backbone)
    repository = spec.repository or _find_timm_repository(spec.architecture)
    supplied_path = _get_supplied_path(spec, file_name)
    if not supplied_path.is_file():
        return _fetch_intact_file(spec, repository, file_name)

    damage = _describe_damage(supplied_path, expected_digest=None)
    if damage:
        url = hub.get_file_url(repository, file_name, spec.revision)
        raise ScenelabError(
            f"the supplied file {supplied_path.resolve()} is damaged ({damage})\n"
            f"Replace it with {url}, or remove {supplied_path} so that scenelab downloads it"
        )
    return supplied_path


def hash_weights(path: Path) -> str:
    """Return the file's SHA-256 in hexadecimal, cached until the file is modified or replaced."""
    status = path.stat()
    file_state = ascii(
        (str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    )
    digest_cache = Cache("networks", {"content": "file digests"})
    cached_digest = digest_cache.get(file_state)
    if cached_digest is not None:
        return cached_digest.decode()
    digest = _compute_sha256(path, file_state)
    digest_cache.try_put(file_state, digest.encode())
    return digest


@cache
def _compute_sha256(path: Path, file_state: str) -> str:
    """Memoised on `file_state`, so that a read-only disk cache costs one hash for each process."""
    return hash_file(path)


def _get_supplied_path(spec: BackboneSpec, file_name: str) -> Path:
    suffix = "safetensors" if file_name == WEIGHTS_FILE else file_name
    return get_cache_root() / "weights" / f"{spec.name}.{suffix}"


def _fetch_intact_file(spec: BackboneSpec, repository: str, file_name: str) -> Path:
    """Return the hub's file, which is downloaded if it is missing and replaced if it is damaged."""

    def create_error(problem: str) -> ScenelabError:
        url = hub.get_file_url(repository, file_name, spec.revision)
        return ScenelabError(
            f"{problem}\nFetch {url} on another machine, "
            f"and save it here as {_get_supplied_path(spec, file_name)}"
        )

    def download_revision(revision: str, failure_message: str, *, force: bool) -> Path:
        try:
            return hub.download_file(repository, file_name, revision, force=force)
        except Exception as error:  # The hub also raises its HTTP library's exceptions.
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise create_error(f"{failure_message} ({cause})") from None

    def describe_damage(path: Path) -> str | None:
        expected_digest = spec.file_digests.get(file_name) or hub.read_recorded_digest(path)
        damage = _describe_damage(path, expected_digest)
        return f"{path.resolve()} is damaged ({damage})" if damage else None

    path = hub.find_cached_file(repository, file_name, spec.revision)
    if path is None:
        failure_message = f"can't download {file_name} of {spec.name}"
        path = download_revision(spec.revision, failure_message, force=False)
    problem = describe_damage(path)
    if problem is None:
        return path

    print(f"{problem}; downloading it again", file=sys.stderr)
    # The branch may have moved, but stored models need the weights of the cached commit.
    commit_hash = path.parent.name
    path = download_revision(commit_hash, f"{problem}, and can't be downloaded again", force=True)
    problem = describe_damage(path)
    if problem is not None:
        raise create_error(f"after a new download, {problem}")
    return path


def _describe_damage(path: Path, expected_digest: str | None) -> str | None:
    """Return what is wrong with a safetensors or SentencePiece file, or None if it is intact."""
    if expected_digest is not None:
        actual_digest = hash_weights(path)
        if actual_digest != expected_digest:
            return f"expected SHA-256 {expected_digest}, found {actual_digest}"
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy"):  # Validates the header against the file's size.
                pass
        elif expected_digest is None:
            from sentencepiece import SentencePieceProcessor

            SentencePieceProcessor().LoadFromSerializedProto(path.read_bytes())
    except (SafetensorError, RuntimeError) as error:
        return str(error).strip()
    return None


def _find_timm_repository(architecture: str) -> str:
    import timm

    try:
        config = timm.models.get_pretrained_cfg(architecture)
    except RuntimeError:  # The architecture is known, but the tag after its dot is not.
        config = None
    if config and config.hf_hub_id:
        return config.hf_hub_id
    if config and config.url:
        raise ScenelabError(
            f"extract.backbone: timm keeps the weights of {architecture} outside the Hugging Face "
            "hub, and scenelab reads only the hub's safetensors files; choose another backbone"
        )

    similar_names = [
        spec.name
        for spec in BACKBONES.values()
        if spec.checkpoint_format != "timm" and spec.checkpoint_format in architecture
    ]
    similar_names += timm.list_pretrained(f"{architecture.split('.')[0]}*")
    hint = f"; similar names are {', '.join(similar_names[:3])}" if similar_names else ""
    raise ScenelabError(f"extract.backbone: timm has no pretrained model {architecture!r}{hint}")
