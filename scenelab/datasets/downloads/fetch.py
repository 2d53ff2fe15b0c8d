"""Download, verify and unpack a benchmark."""

import hashlib
import re
import shutil
import tarfile
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from scenelab.datasets.downloads.benchmarks import Benchmark, BenchmarkFile
from scenelab.datasets.downloads.download import download_file, hash_file
from scenelab.datasets.listing import read_labelled_samples
from scenelab.errors import ScenelabError, format_list
from scenelab.parallel import track_progress
from scenelab.params import SplitParams


def fetch_benchmark(
    benchmark: Benchmark,
    output_directory: Path,
    archive_paths: Sequence[Path] = (),
    mirror_url: str | None = None,
) -> None:
    """Download and unpack a benchmark. Only a verified dataset reaches `output_directory`.

    After a failure, complete and partial downloads stay in a hidden working directory, which the
    next call reuses.

    Args:
        benchmark: The files to fetch and their expected contents.
        output_directory: A directory that is missing or empty.
        archive_paths: Local copies of some of the benchmark's files, which are not downloaded.
        mirror_url: A base URL to try before each file's own URLs.

    Raises:
        ScenelabError: `output_directory` is not empty, or a download or a verification failed.
    """
    work_parent = output_directory if output_directory.exists() else output_directory.parent
    work_directory = work_parent / f".{output_directory.name}.fetching"
    if output_directory.exists() and set(output_directory.iterdir()) - {work_directory}:
        raise ScenelabError(f"{output_directory} is not empty; pass a new directory")

    local_paths = {_identify_archive(benchmark, path): path for path in archive_paths}
    # The small files are downloaded first, so that a dead URL fails before hours of downloading.
    for file in reversed(benchmark.files):
        if file not in local_paths:
            mirror_urls = [f"{mirror_url.rstrip('/')}/{file.name}"] if mirror_url else []
            urls = [*mirror_urls, *file.urls]
            local_paths[file] = download_file(urls, work_directory / file.name, file.digest)

    staging_directory = _unpack_and_verify(benchmark, local_paths, work_directory)
    output_directory.mkdir(exist_ok=True)
    for child in list(staging_directory.iterdir()):
        child.rename(output_directory / child.name)
    shutil.rmtree(work_directory)


def hash_directory_contents(directory: Path, relative_paths: Sequence[str]) -> str:
    """Return the SHA-256 of what `sha256sum` prints for the sorted `relative_paths`."""
    lines = (f"{hash_file(directory / path)}  {path}\n" for path in sorted(relative_paths))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def _identify_archive(benchmark: Benchmark, archive_path: Path) -> BenchmarkFile:
    """Match an `--archive` file by its name or else its extension, and verify its digest."""
    matches = [file for file in benchmark.files if file.name.lower() == archive_path.name.lower()]
    if not matches:
        suffix = archive_path.suffix.lower()
        matches = [file for file in benchmark.files if Path(file.name).suffix == suffix]
    if len(matches) != 1:
        expected_names = format_list(file.name for file in benchmark.files)
        raise ScenelabError(f"--archive {archive_path} is none of {expected_names}; rename it")
    (file,) = matches
    algorithm, _, expected_digest = (file.digest or "sha256:").partition(":")
    actual_digest = hash_file(archive_path, algorithm)  # Also fails early on an unreadable file.
    if expected_digest and actual_digest != expected_digest:
        raise ScenelabError(
            f"--archive {archive_path} is damaged or is not {file.name}: "
            f"its {algorithm} digest is {actual_digest}, not {expected_digest}"
        )
    return file


def _unpack_and_verify(
    benchmark: Benchmark, local_paths: Mapping[BenchmarkFile, Path], work_directory: Path
) -> Path:
    """Return a new directory below `work_directory` that holds the verified dataset."""
    staging_directory = work_directory / "unpacked"
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(parents=True)
    try:
        for file in reversed(benchmark.files):
            _unpack_file(file, local_paths[file], staging_directory)
        _verify_dataset(benchmark, staging_directory)
    except ScenelabError:
        shutil.rmtree(staging_directory)
        for file in benchmark.files:
            if not file.digest:  # An unverified download may be an error page.
                (work_directory / file.name).unlink(missing_ok=True)
        raise
    return staging_directory


def _iter_archive_members(archive_path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the name and content of each regular file. Links and devices are skipped."""
    if archive_path.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive_path) as zip_archive:
            for zip_member in zip_archive.infolist():
                if not zip_member.is_dir():
                    yield zip_member.filename, zip_archive.open(zip_member)
        return
    with tarfile.open(archive_path) as tar_archive:
        for tar_member in tar_archive:
            content = tar_archive.extractfile(tar_member) if tar_member.isfile() else None
            if content:
                yield tar_member.name, content


def _unpack_file(file: BenchmarkFile, local_path: Path, output_directory: Path) -> None:
    if file.name.endswith(".txt"):
        shutil.copyfile(local_path, output_directory / file.name)
        return
    members = track_progress(_iter_archive_members(local_path), None, "unpacking", "file")
    try:
        for name, content in members:
            member_path = PurePosixPath(name)
            if member_path.is_absolute() or ".." in member_path.parts or re.search(r"[\\:]", name):
                raise ScenelabError(f"{local_path} holds the unsafe path {name!r}")
            if match := re.fullmatch(file.member_pattern, member_path.as_posix()):
                output_path = output_directory / match[1]
                output_path.parent.mkdir(parents=True, exist_ok=True)
                with output_path.open("wb") as output_file:
                    shutil.copyfileobj(content, output_file)
    except (EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        raise ScenelabError(f"{local_path} is damaged: {error}") from None


def _verify_dataset(benchmark: Benchmark, directory: Path) -> None:
    samples = read_labelled_samples(directory, SplitParams()).samples
    split_counts = Counter(sample.split for sample in samples)
    image_counts = (split_counts["train"], split_counts["test"])
    if image_counts != benchmark.image_counts:
        raise ScenelabError(
            f"expected {benchmark.image_counts} training and test images, but found {image_counts}"
        )
    if benchmark.content_digest:
        actual_digest = hash_directory_contents(directory, [sample.path for sample in samples])
        if actual_digest != benchmark.content_digest:
            raise ScenelabError(
                "the unpacked images' digest is not the benchmark's: "
                f"it is {actual_digest}, not {benchmark.content_digest}"
            )
