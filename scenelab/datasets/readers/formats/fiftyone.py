"""FiftyOne's `labels.json`, which maps the stems of the images in `data/` to their targets."""

import re
from typing import Any

from scenelab.datasets.label_sets import NO_LABELS
from scenelab.datasets.readers.annotations import build_result, resolve_annotations
from scenelab.datasets.readers.interface import Annotation, DatasetFiles, ReaderResult
from scenelab.datasets.readers.table_files import build_file_error, read_head, read_json_values
from scenelab.errors import ScenelabError, format_list

LAYOUT = "table"
DOCUMENT_START = re.compile(r'\s*\{.*"(classes|labels)"\s*:', re.DOTALL)


def find_files(dataset: DatasetFiles) -> list[str]:
    paths = []
    for path in dataset.other_paths:
        if path.lower().endswith(".json") and DOCUMENT_START.match(read_head(dataset.root, path)):
            try:
                document = read_json_values(dataset.root, path)[0][1]
            except ScenelabError:
                continue  # The table reader reports it.
            has_targets = isinstance(document.get("labels"), dict)
            if has_targets and (
                "classes" in document or (dataset.root / path).with_name("data").is_dir()
            ):
                paths.append(path)
    return paths


def read_dataset(dataset: DatasetFiles, paths: list[str], base: ReaderResult) -> ReaderResult:
    files = []
    for path in paths:
        document = read_json_values(dataset.root, path)[0][1]
        entries = []
        for stem, value in document["labels"].items():
            targets = value if isinstance(value, list) else [value]
            origin = f"{path}, entry {stem}"
            labels = [_get_label(target, document.get("classes"), origin) for target in targets]
            if dataset.is_multilabel and not targets:  # An empty list, as opposed to null.
                labels = [NO_LABELS]
            entries.append(Annotation(stem, tuple(dict.fromkeys(filter(None, labels)))))
        files.append(resolve_annotations(dataset, path, entries, "data"))
    return build_result(base, files, LAYOUT, f"FiftyOne's {format_list(paths)}")


def _get_label(target: Any, classes: Any, origin: str) -> str:
    """A target is null, a name, an index into `classes`, or an object with one as its `label`."""
    if isinstance(target, dict):
        if "bounding_box" in target:
            raise build_file_error(origin, "is a detection; export image classifications instead")
        target = target.get("label")
    if isinstance(target, int) and classes and isinstance(classes, list):
        if not 0 <= target < len(classes):
            raise build_file_error(origin, f"has the target {target}, but {len(classes)} classes")
        return str(classes[target])
    return "" if target is None else str(target)
