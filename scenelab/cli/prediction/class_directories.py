"""Choose each class's directory for `predict --sort`, whose target may be an existing dataset."""

import os
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from scenelab.datasets.labels import get_class_key
from scenelab.datasets.manifest import Sample
from scenelab.datasets.readers.registry import read_layout
from scenelab.datasets.walk import FileTree, is_hidden_name, is_input_image, read_tree
from scenelab.errors import ScenelabError
from scenelab.params import SplitParams

PATH_SEPARATOR_OR_CONTROL = re.compile(r"[\x00-\x1f/\\]")
NON_PORTABLE_CHARACTER = re.compile(r'[\x00-\x1f<>:"/\\|?*]|[. ]$')
MAX_NAME_BYTES = 240  # File systems allow 255, and a collision appends a number.
PLACEHOLDER_NAME = "scenelab-placeholder.jpg"


class ClassDirectory(NamedTuple):
    """Where a class's copies go, and the label that the dataset reader gives them there."""

    path: Path
    label: str


def choose_class_directories(root: Path, classes: Sequence[str]) -> dict[str, ClassDirectory]:
    """Map each class to the directory below `root` that its images are copied to.

    A class that `root` already has keeps its directory, whatever the dataset's layout. Any other
    class gets a new directory in the same layout. No directory is created here.

    Args:
        root: The value of `--sort`, which need not exist.
        classes: The model's class names.

    Returns:
        A distinct directory for each of `classes`.

    Raises:
        ScenelabError: `root` is a dataset in which a copy would get a wrong label, or would change
            the label of an existing image.
    """
    default_names = _choose_default_names(root, classes)
    tree = read_tree(root) if root.exists() else None
    if tree is None or not any(map(is_input_image, tree.files)):
        return {label: ClassDirectory(root / name, name) for label, name in default_names.items()}

    try:
        samples = read_layout(root, tree, SplitParams()).samples
    except ScenelabError as error:
        return _choose_top_level_directories(root, tree, default_names, error)
    return _choose_dataset_directories(root, tree, samples, default_names)


def make_portable_name(label: str) -> str:
    """Return `label` as a file name that every common file system accepts."""
    return _replace_characters(label, NON_PORTABLE_CHARACTER)


def _choose_top_level_directories(
    root: Path, tree: FileTree, default_names: Mapping[str, str], read_error: ScenelabError
) -> dict[str, ClassDirectory]:
    """Treat `root` as one directory for each class, because it can't be read as a dataset.

    That is correct if it has fewer than two classes so far, or needs `split.layout: classes`.
    """
    image_paths = [PurePosixPath(path) for path in tree.files if is_input_image(path)]
    top_level_names = {path.parts[0] for path in image_paths if len(path.parts) > 1}
    nested_names = {path.parts[0] for path in image_paths if len(path.parts) > 2}
    matches = _match_existing_classes(default_names, top_level_names)
    may_have_label_file = top_level_names and not matches and len(image_paths) < len(tree.files)
    if may_have_label_file or not nested_names <= set(matches.values()):
        raise _create_refusal(root, f"its class directories can't be identified ({read_error})")
    names = {**default_names, **matches}
    return {label: ClassDirectory(root / name, name) for label, name in names.items()}


def _choose_dataset_directories(
    root: Path, tree: FileTree, samples: Sequence[Sample], default_names: Mapping[str, str]
) -> dict[str, ClassDirectory]:
    """Choose directories in the layout of `samples`, and verify them with the dataset reader."""
    existing_directories = _find_training_directories(samples)
    matches = _match_existing_classes(default_names, existing_directories)
    directories = {}
    expected_labels = {}
    for label, name in default_names.items():
        if label in matches:
            directory, expected_label = existing_directories[matches[label]], matches[label]
        elif "/" in label and any(path.startswith(f"{label}/") for path in tree.files):
            # The class's directory exists under another label, which the verification refuses.
            directory, expected_label = PurePosixPath(label), label
        elif matches:
            directory, expected_label = _plan_new_directory(root, label, name, existing_directories)
        else:
            directory, expected_label = PurePosixPath(name), name
        directories[label] = ClassDirectory(root / directory, expected_label)
        expected_labels[directory] = expected_label
    _verify_directories(root, tree, samples, expected_labels)
    return directories


def _choose_default_names(root: Path, classes: Sequence[str]) -> dict[str, str]:
    """Return a directory name for each class, numbered where two would be read as one class."""
    names = {}
    used_keys = set()
    for label in classes:
        base_name = name = _make_directory_name(root, label)
        number = 1
        while get_class_key(name) in used_keys or (name != label and name in classes):
            number += 1
            name = f"{base_name} ({number})"
        names[label] = name
        used_keys.add(get_class_key(name))
    return names


def _make_directory_name(root: Path, label: str) -> str:
    """Return `label` with as few changes as the file system of `root` allows."""
    name = _replace_characters(label, PATH_SEPARATOR_OR_CONTROL)
    if NON_PORTABLE_CHARACTER.search(name) and not _can_create_directory(root, name):
        return make_portable_name(label)
    return name


def _replace_characters(label: str, pattern: re.Pattern[str]) -> str:
    name = pattern.sub("-", label)
    while len(os.fsencode(name)) > MAX_NAME_BYTES:
        name = name[:-1]
    return f"_{name}" if is_hidden_name(label) else name


def _can_create_directory(root: Path, name: str) -> bool:
    """Try `name` in a temporary directory, since exFAT and SMB mounts have Windows' rules."""
    root = root.absolute()
    parent = next(path for path in (root, *root.parents) if path.exists())
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=parent) as temporary_directory:
            # os.path.join would read a name such as `C:a` as a drive on Windows.
            os.mkdir(f"{temporary_directory}{os.sep}{name}")
            return os.listdir(temporary_directory) == [name]
    except OSError:
        return False


def _match_existing_classes(
    default_names: Mapping[str, str], existing_labels: Collection[str]
) -> dict[str, str]:
    """Map the model's classes to `existing_labels`, one to one, preferring exact matches."""
    # The name that a class has if it was sorted on Windows, or by an earlier release.
    portable_names = {label: make_portable_name(label) for label in default_names}
    own_names = {label: label for label in default_names}
    matches: dict[str, str] = {}
    unmatched_labels = set(existing_labels)
    for normalize in (str, get_class_key):
        for names in (own_names, default_names, portable_names):
            candidates = {normalize(label): label for label in sorted(unmatched_labels)}
            for label, name in names.items():
                if label not in matches and normalize(name) in candidates:
                    matches[label] = candidates.pop(normalize(name))
                    unmatched_labels.remove(matches[label])
    return matches


def _find_training_directories(samples: Sequence[Sample]) -> dict[str, PurePosixPath]:
    """Return, for each label that names a directory, the one with most of its training samples."""
    sample_counts = Counter(
        (sample.path.rpartition("/")[0], sample.label, sample.split)
        for sample in samples
        if sample.label
    )
    contents_by_directory: defaultdict[PurePosixPath, set[tuple[str, str]]] = defaultdict(set)
    for parent, label, split in sample_counts:
        for directory in (PurePosixPath(parent), *PurePosixPath(parent).parents):
            contents_by_directory[directory].add((label, split))

    counts_by_label: defaultdict[str, Counter[PurePosixPath]] = defaultdict(Counter)
    for (parent, label, split), sample_count in sample_counts.items():
        directory = PurePosixPath(parent)
        if split not in ("", "train") or _find_label_index(directory, label) is None:
            continue
        # Ascend from kitchen/day1 to kitchen, but not from kitchen/train, if kitchen/test exists.
        while (
            len(contents_by_directory[directory.parent]) == 1
            and _find_label_index(directory.parent, label) is not None
        ):
            directory = directory.parent
        counts_by_label[label][directory] += sample_count
    return {label: counts.most_common(1)[0][0] for label, counts in counts_by_label.items()}


def _find_label_index(directory: PurePosixPath, label: str) -> int | None:
    """Return the last index in `directory.parts` at which `label` starts, or None."""
    directory_keys = [get_class_key(part) for part in directory.parts]
    label_keys = [get_class_key(part) for part in label.split("/")]
    for index in reversed(range(len(directory_keys))):
        if directory_keys[index : index + len(label_keys)] == label_keys:
            return index
    return None


def _plan_new_directory(
    root: Path, label: str, default_name: str, existing_directories: Mapping[str, PurePosixPath]
) -> tuple[PurePosixPath, str]:
    """Return a directory for `label` beside the existing ones, and the label it will be read as."""
    has_initials = True  # As in Places365, where the class desert/sand is d/desert/sand.
    for existing_label, directory in existing_directories.items():
        index = _find_label_index(directory, existing_label) or 0
        prefix = directory.parts[:index]
        suffix = directory.parts[index + existing_label.count("/") + 1 :]
        if not prefix or prefix[-1].lower() != existing_label[0].lower():
            has_initials = False
    if not has_initials:
        return PurePosixPath(*prefix, default_name, *suffix), default_name
    name = "/".join(_make_directory_name(root, part) for part in label.split("/") if part)
    initial = name[:1].upper() if prefix[-1].isupper() else name[:1].lower()
    return PurePosixPath(*prefix[:-1], initial, name, *suffix), name


def _verify_directories(
    root: Path,
    tree: FileTree,
    samples: Sequence[Sample],
    expected_labels: Mapping[PurePosixPath, str],
) -> None:
    """Read the dataset as if each directory had one more image, and raise on any wrong label."""
    placeholder_labels = {
        str(directory / PLACEHOLDER_NAME): label for directory, label in expected_labels.items()
    }
    files = sorted([*tree.files, *placeholder_labels], key=lambda path: path.split("/"))
    try:
        layout = read_layout(root, tree._replace(files=files), SplitParams())
    except ScenelabError as error:
        raise _create_refusal(root, f"the copies would make it unreadable ({error})") from None
    new_keys = {sample.path: get_class_key(sample.label) for sample in layout.samples}

    for path, label in placeholder_labels.items():
        if new_keys.get(path) != get_class_key(label):
            directory = PurePosixPath(path).parent
            raise _create_refusal(
                root,
                f"its labels come from {layout.source}, so a copy in {directory}/ would not get "
                f"the label {label!r}",
            )
    for sample in samples:
        if new_keys.get(sample.path, "") != get_class_key(sample.label):
            raise _create_refusal(root, f"the copies would change the label of {sample.path}")


def _create_refusal(root: Path, reason: str) -> ScenelabError:
    return ScenelabError(
        f"can't --sort into {root}: {reason}. Nothing was copied. Sort into a new directory, "
        "or pass --csv to get rows for a label table"
    )
