"""Pascal VOC's `ImageSets/Main/<class>_<subset>.txt`, with lines of an image ID and 1, 0 or -1."""

import posixpath
import re

from scenelab.datasets.readers.annotations import build_result, combine_flags, resolve_annotations
from scenelab.datasets.readers.interface import Annotation, DatasetFiles, ReaderResult
from scenelab.datasets.readers.names import parse_split
from scenelab.datasets.readers.paths import get_stem
from scenelab.datasets.readers.table_files import build_file_error, read_head, read_text
from scenelab.errors import format_list

LAYOUT = "lists"
FLAGGED_LINE = re.compile(r"\s*(.*\S)\s+(-1|0|1)\s*")
FLAGS = {"1": True, "-1": False, "0": None}  # 0 marks a difficult case.


def find_files(dataset: DatasetFiles) -> list[str]:
    paths = [path for path in dataset.other_paths if "/imagesets/" in f"/{path.lower()}"]
    return paths if any(_is_class_list(dataset, path) for path in paths) else []


def read_dataset(dataset: DatasetFiles, paths: list[str], base: ReaderResult) -> ReaderResult:
    entries: dict[str, list[Annotation]] = {}
    splits: dict[tuple[str, str], str] = {}
    flags: dict[str, dict[str, dict[str, bool | None]]] = {}  # By directory, image ID and label.
    for path in (path for path in paths if _is_class_list(dataset, path)):
        directory = posixpath.dirname(path)
        label, _, subset = get_stem(path).rpartition("_")
        if not label or not (parse_split(subset) or f"{directory}/{subset}.txt" in paths):
            label, subset = get_stem(path), ""
        text, _ = read_text(dataset.root, path, dataset.settings.encoding)
        for number, line in enumerate(text.splitlines(), 1):
            origin = f"{path}, line {number}"
            if match := FLAGGED_LINE.fullmatch(line):
                image_id, flag = match.groups()
                # trainval repeats train and val, so it sets only a split that no other list gives.
                if subset != "trainval" or (directory, image_id) not in splits:
                    splits[directory, image_id] = parse_split(subset)
                entry = Annotation(image_id, (label,) if flag == "1" else (), origin=origin)
                entries.setdefault(directory, []).append(entry)
                flags.setdefault(directory, {}).setdefault(image_id, {})[label] = FLAGS[flag]
            elif line.strip():
                raise build_file_error(origin, "is not an image ID followed by 1, 0 or -1")
    for path in paths:  # Class lists such as cat.txt or cat_trainval.txt leave the split to these.
        directory, subset = posixpath.dirname(path), get_stem(path)
        if directory in entries and subset in ("val", "test") and not _is_class_list(dataset, path):
            text, _ = read_text(dataset.root, path, dataset.settings.encoding)
            splits |= {(directory, line.strip()): subset for line in text.splitlines()}
    files = []
    for directory, listed in entries.items():
        if dataset.is_multilabel:
            listed = [
                Annotation(image_id, present, unlabelled=unlabelled)
                for image_id, (present, unlabelled) in combine_flags(flags[directory]).items()
            ]
        listed = [entry._replace(split=splits[directory, entry.path]) for entry in listed]
        files.append(resolve_annotations(dataset, directory, listed, "../JPEGImages"))
    return build_result(base, files, LAYOUT, f"Pascal VOC's class lists in {format_list(entries)}")


def _is_class_list(dataset: DatasetFiles, path: str) -> bool:
    if not re.search(r"imagesets/main/[^/]+\.txt$", path.lower()):
        return False
    return bool(FLAGGED_LINE.fullmatch(read_head(dataset.root, path).strip().partition("\n")[0]))
