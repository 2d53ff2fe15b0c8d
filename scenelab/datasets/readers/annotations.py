"""Turn the entries of annotation files into a reader's result. All formats share these steps."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from scenelab.datasets.label_sets import NO_LABELS, LabelSet
from scenelab.datasets.labels import get_class_key
from scenelab.datasets.readers.interface import Annotation, DatasetFiles, ReaderResult
from scenelab.datasets.readers.names import (
    HELD_OUT_SPLITS,
    find_split_word,
    parse_unambiguous_split,
)
from scenelab.datasets.readers.table_files import build_file_error
from scenelab.errors import ScenelabError, format_list


class AnnotationFile(NamedTuple):
    name: str
    annotations: list[Annotation]  # One for each image, with the image's actual path.
    errors: list[ScenelabError]  # Raised only if the file is used.

    @property
    def has_labels(self) -> bool:
        return any(annotation.labels or annotation.skip_reason for annotation in self.annotations)


def get_file_split(name: str) -> str:
    """Return the split that an annotation file's name or parent directory mentions, or ""."""
    directory, file_name = posixpath.split(name)
    return find_split_word(file_name) or find_split_word(posixpath.basename(directory))


def resolve_annotations(
    dataset: DatasetFiles,
    name: str,
    entries: Sequence[Annotation],
    image_directory: str = "",
    hints: Sequence[Sequence[str]] = (),
) -> AnnotationFile:
    """Match the entries of one annotation file to the dataset's images.

    Args:
        dataset: The dataset.
        name: The file's path.
        entries: Its annotations, with paths as written. Those of one image are merged.
        image_directory: Where the format keeps its images, relative to the file's directory.
        hints: For each entry, possible names of its directory. Defaults to its split and labels.
    """
    directory = posixpath.normpath(posixpath.join(posixpath.dirname(name), image_directory))
    file_split = get_file_split(name)
    matches = dataset.images.resolve_paths(
        [entry.path for entry in entries],
        "" if directory == "." else directory,
        hints or [(entry.split or file_split, *entry.labels) for entry in entries],
    )
    has_labels = any(entry.labels for entry in entries)
    annotations: dict[str, Annotation] = {}
    errors, missing_paths = [], []
    for entry, candidates in zip(entries, matches, strict=True):
        origin = entry.origin or name
        if len(candidates) > 1:
            problem = f"{entry.path} may be any of {format_list(candidates)}; add its directory"
            errors.append(build_file_error(f"{origin}:", problem))
        elif candidates:
            path = candidates[0]
            new = entry._replace(path=path, split=entry.split or file_split, origin=origin)
            old = annotations.setdefault(path, new)
            if (old.split, old.group) != (new.split, new.group):
                problem = f"{path} is listed before, with another split or group"
                errors.append(build_file_error(f"{origin}:", problem))
            elif old is not new:
                labels = {get_class_key(label): label for label in (*old.labels, *new.labels)}
                unlabelled = tuple(dict.fromkeys(old.unlabelled + new.unlabelled))
                annotations[path] = new._replace(
                    labels=tuple(labels.values()), unlabelled=unlabelled
                )
        elif entry.labels and not entry.path:
            errors.append(build_file_error(f"{origin}:", "the row has a label but no path"))
        elif entry.path and (entry.labels or not has_labels):
            missing_paths.append(entry.path)
    if missing_paths := [path for path in missing_paths if not dataset.masks.matches_image(path)]:
        problem = f"names files that are missing from the dataset: {format_list(missing_paths)}"
        errors.append(build_file_error(name, problem))
    if not entries:
        errors.append(build_file_error(name, "lists no images"))
    return AnnotationFile(name, list(annotations.values()), errors)


def combine_flags(flags_by_image: Mapping[str, Mapping[str, bool | None]]) -> dict[str, LabelSet]:
    """Combine statements that a label applies to an image (True), doesn't (False) or may (None).

    A label that has no statement for an image is not labelled, unless there is no False at all: a
    source that lists only the labels that apply would otherwise have no negative example.

    Returns:
        Each image's `Annotation.labels` and `Annotation.unlabelled`.
    """
    names = sorted(set().union(*flags_by_image.values()))
    has_negatives = any(False in flags.values() for flags in flags_by_image.values())
    default = None if has_negatives else False
    label_sets = {}
    for image, flags in flags_by_image.items():
        present = tuple(name for name, flag in flags.items() if flag)
        if not present and False in flags.values():
            present = (NO_LABELS,)
        unlabelled = tuple(name for name in names if flags.get(name, default) is None)
        label_sets[image] = LabelSet(present, unlabelled)
    return label_sets


def agrees_with_base(annotations: Iterable[Annotation], base: ReaderResult) -> bool:
    """Return whether every image that is labelled in both has the same class in both."""
    base_labels = {annotation.path: annotation.label for annotation in base.annotations}
    pairs = {(annotation.label, base_labels.get(annotation.path, "")) for annotation in annotations}
    return all(get_class_key(own) == get_class_key(other) for own, other in pairs if own and other)


def build_result(
    base: ReaderResult, files: Sequence[AnnotationFile], layout: str, source: str
) -> ReaderResult:
    """Merge annotation files, and take from `base` whatever they don't specify.

    Args:
        base: The result of the directories or of an earlier reader.
        files: The files that give labels, splits or groups.
        layout: The reader's `LAYOUT`.
        source: A description of the files, for the summary.

    Raises:
        ScenelabError: A file has an error, or two files contradict each other.
    """
    for file in files:
        if file.errors:
            raise file.errors[0]
    annotations = _merge_files(files)
    has_labels = any(file.has_labels for file in files)
    split_files = [file.name for file in files if any(item.split for item in file.annotations)]
    unlisted = {annotation.path: annotation for annotation in base.annotations}
    class_keys = set(map(get_class_key, {annotation.label for annotation in annotations.values()}))
    is_base_confirmed = not base.error and agrees_with_base(annotations.values(), base)
    labelled_paths = {item.path for file in files if file.has_labels for item in file.annotations}
    for path, annotation in annotations.items():
        inherited = unlisted.pop(path, Annotation(path))
        labels = annotation.labels
        # A test list may omit the labels that the training list and the directories both give.
        if path not in labelled_paths and (
            not has_labels or (is_base_confirmed and get_class_key(inherited.label) in class_keys)
        ):
            labels = inherited.labels
            annotations[path] = annotation = annotation._replace(unlabelled=inherited.unlabelled)
        split = annotation.split or _infer_split(path, ";".join(labels), inherited, base.layout)
        if (labels, split) != (annotation.labels, annotation.split):
            annotations[path] = annotation._replace(labels=labels, split=split)

    splits = {annotation.split for annotation in annotations.values()}
    class_keys = set(map(get_class_key, {annotation.label for annotation in annotations.values()}))
    # The files may cover only the held-out images, while the training images have directories.
    extends_base = is_base_confirmed and splits <= set(HELD_OUT_SPLITS)
    gives_only_groups = not has_labels and not split_files
    for path, inherited in unlisted.items():
        is_kept = gives_only_groups or (extends_base and inherited.split not in splits)
        annotations[path] = inherited if is_kept else _label_unlisted(inherited, splits, class_keys)
    uses_base_labels = not has_labels or (
        extends_base and any(annotations[path].labels for path in unlisted)
    )
    return ReaderResult(
        layout,
        f"{base.source}, with {source}" if uses_base_labels else source,
        list(annotations.values()),
        split_source=format_list(split_files) or base.split_source or "the images' directories",
        uses_directory_names=uses_base_labels and base.uses_directory_names,
        error=None if has_labels else base.error,
    )


def _merge_files(files: Sequence[AnnotationFile]) -> dict[str, Annotation]:
    merged: dict[str, Annotation] = {}
    for file in files:
        for new in file.annotations:
            old = merged.setdefault(new.path, new)
            if old is new:
                continue
            for field in ("label", "split", "group"):
                old_value, new_value = getattr(old, field), getattr(new, field)
                if old_value and new_value and get_class_key(old_value) != get_class_key(new_value):
                    raise build_file_error(
                        new.path,
                        f"has the {field} {old_value} in {old.origin} and {new_value} in "
                        f"{new.origin}; remove or correct one file",
                    )
            merged[new.path] = Annotation._make(a or b for a, b in zip(old, new, strict=True))
    return merged


def _infer_split(path: str, label: str, inherited: Annotation, base_layout: str) -> str:
    if base_layout == "classes" and get_class_key(label) == get_class_key(inherited.label):
        return ""  # The directory is the image's class, even if it is called `test`.
    return inherited.split or _find_directory_split(path.rpartition("/")[0], label)


@lru_cache(4096)
def _find_directory_split(directory: str, label: str) -> str:
    """Return the split of the innermost directory that is named after one and isn't the class."""
    for name in reversed(directory.split("/")):
        if get_class_key(name) != get_class_key(label) and parse_unambiguous_split(name):
            return parse_unambiguous_split(name)
    return ""


def _label_unlisted(inherited: Annotation, splits: set[str], class_keys: set[str]) -> Annotation:
    """Label an unlisted image only if it is in `<split>/<class>/` and no file covers that split."""
    directory = posixpath.dirname(inherited.path)
    label = posixpath.basename(directory)
    split = _find_directory_split(directory, label)
    if split in HELD_OUT_SPLITS and split not in splits and get_class_key(label) in class_keys:
        return Annotation(inherited.path, (label,), split)
    return inherited._replace(labels=())
