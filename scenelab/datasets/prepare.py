"""Turn a dataset directory into validated samples with a split and validation folds."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from scenelab.datasets import class_coverage, summary
from scenelab.datasets.corrections import (
    CORRECTIONS_PATH,
    CorrectionTable,
    find_checked_paths,
    read_correction_table,
    resolve_corrections,
)
from scenelab.datasets.duplicates import label_copies, leaks
from scenelab.datasets.label_sets import (
    MULTICLASS,
    MULTILABEL,
    list_label_names,
    list_mentioned_names,
    rename_labels,
)
from scenelab.datasets.labels import find_classes_without_samples, get_class_key
from scenelab.datasets.listing import DatasetListing, read_labelled_samples
from scenelab.datasets.manifest import (
    Correction,
    DuplicatePair,
    GroupMembership,
    Sample,
    SkippedFile,
    find_non_independent_classes,
)
from scenelab.datasets.provenance import find_unchecked_paths
from scenelab.datasets.splits import cap_samples_per_class, draw_folds, draw_split
from scenelab.datasets.validation import FileCheck, ImageValidator
from scenelab.errors import ScenelabError, format_list
from scenelab.files import resolve_project_path
from scenelab.images import choose_white_level
from scenelab.params import SplitParams


class PreparedDataset(NamedTuple):
    """Everything that the `prepare` stage writes. Mappings are keyed by sample path."""

    samples: list[Sample]  # Sorted by path.
    folds: dict[str, int]
    audit_folds: dict[str, int]  # Drawn over all training samples, even if "val" is predefined.
    groups: dict[str, GroupMembership]
    white_level: int | None
    skipped: list[SkippedFile]
    duplicate_pairs: list[DuplicatePair]
    corrected: list[Correction]
    notes: list[str]
    task: str = MULTICLASS
    unchecked_paths: frozenset[str] = frozenset()  # Labelled by a model, and checked by nobody.

    def format_summary(self, in_project: bool = True) -> str:
        """Return the text that `prepare` prints. With `in_project`, it names the stage's files."""
        samples, task = self.samples, self.task
        split_sizes = Counter(sample.split for sample in samples)
        sizes = f"{split_sizes['test']} test images"
        if split_sizes["train"]:
            sizes = f"{split_sizes['train']} training and {sizes}"
        non_independent_classes = find_non_independent_classes(samples, self.groups, task)
        lines = [
            f"{sizes} {summary.format_class_total(samples, task)}; {len(self.skipped)} skipped",
            *summary.format_class_counts(samples, task),
            *self.notes,
            *summary.format_correction_notes(self.corrected),
            *summary.format_duplicate_notes(self.duplicate_pairs, task, in_project),
            *summary.format_skipped_section(self.skipped),
            *summary.format_unchecked_note(samples, self.unchecked_paths),
            *summary.format_labels_without_negatives(samples, task),
            *summary.format_split_warnings(samples, non_independent_classes, task),
        ]
        return "\n".join(lines)


class _ValidatedDataset(NamedTuple):
    """A dataset after its images were read and its corrections resolved, but not yet applied."""

    listing: DatasetListing  # With the labels of an image's copies merged.
    samples: list[Sample]  # See `_select_usable_samples`.
    skipped: list[SkippedFile]
    checks: dict[str, FileCheck]
    new_labels: dict[str, str]  # Those that the corrections change.
    unchecked_paths: frozenset[str]
    clusters: leaks.Clusters
    notes: list[str]


def prepare_dataset(
    root: Path,
    settings: SplitParams,
    seed: int,
    classes: Collection[str] = (),
    corrections_path: Path | None = CORRECTIONS_PATH,
    task: str = MULTICLASS,
) -> PreparedDataset:
    """Validate a dataset's images, apply corrections, and draw a split without leaks.

    Args:
        root: The dataset directory.
        settings: The `split` parameters.
        seed: Determines the drawn split, the folds and the per-class caps.
        classes: The names in the `classes` parameter, which need not have samples.
        corrections_path: The corrections file, which need not exist, or None to apply none.
        task: The `task` parameter.

    Raises:
        ParameterRequiredError: If the dataset is ambiguous, or is multi-label and `task` is not.
        ScenelabError: If the layout or the corrections are invalid, a class has no training
            sample left, or a predefined test split has no sample left.
    """
    listing, samples, skipped, checks, new_labels, unchecked_paths, clusters, notes = (
        _validate_dataset(
            root, read_labelled_samples(root, settings, task), settings, classes, corrections_path
        )
    )
    listed_samples = [*listing.samples, *(s for s in listing.unlabelled if s.path in new_labels)]
    expected_samples = _apply_labels(listed_samples, new_labels)
    label_names = list_label_names((sample.label for sample in expected_samples), task)
    if name_only := find_classes_without_samples(classes, label_names):
        names = format_list(name_only, summary.MAX_WARNED_CLASSES)
        notes.append(f"No images yet, so known by name alone: {names}")
    notes += summary.format_cluster_notes(samples, clusters)
    cluster_ids = clusters.indivisible_ids

    relabelled_samples = _apply_labels(samples, new_labels)
    duplicate_pairs = leaks.list_duplicate_pairs(relabelled_samples, clusters.pairs)
    conflicting_files = leaks.find_conflicting_files(relabelled_samples)
    samples = _remove_samples(samples, conflicting_files)

    # The split is drawn from the dataset's own labels, so a correction moves no other sample.
    if not listing.test_split:
        samples = draw_split(samples, settings.test_fraction, seed, cluster_ids, task)
    corrected = _list_corrections(samples, listed_samples, new_labels)
    skipped += _list_exclusions(corrected, corrections_path)
    samples = _apply_labels(samples, new_labels)
    leaked_samples = leaks.find_leaked_samples(samples, cluster_ids)
    uncapped_samples = _remove_samples(samples, leaked_samples)
    skipped += conflicting_files + leaked_samples

    limits = {"train": settings.train_per_class, "test": settings.test_per_class}
    samples = sorted(cap_samples_per_class(uncapped_samples, limits, seed, task))
    if excess_count := len(uncapped_samples) - len(samples):
        notes.append(f"Beyond the caps for each class, so not used: {excess_count}")
    if task == MULTILABEL:
        samples, label_notes = class_coverage.remove_untrained_labels(samples, classes, skipped)
        notes += label_notes
    else:
        if listing.is_partly_labelled_table:
            untrained = class_coverage.find_test_only_samples(samples, expected_samples)
            skipped += untrained
            samples = _remove_samples(samples, untrained)
            expected_samples = _remove_samples(expected_samples, untrained)
        class_coverage.require_training_samples(samples, expected_samples, skipped)
    class_coverage.require_predefined_test_samples(samples, listing, skipped)

    training = [sample for sample in samples if sample.split == "train"]
    folds = audit_folds = draw_folds(training, set(), seed, cluster_ids, task)
    validation_paths = {sample.path for sample in listed_samples if sample.split == "val"}
    if validation_paths and listing.test_split == "test":
        folds = draw_folds(training, validation_paths, seed, cluster_ids, task)
    white_level = choose_white_level(checks[sample.path].peak_level for sample in training)
    if white_level is not None:
        notes.append(f"16-bit images that state no bit depth are scaled to white at {white_level}")
    return PreparedDataset(
        samples=samples,
        folds=folds,
        audit_folds=audit_folds,
        groups=leaks.build_memberships(samples, clusters.all_ids),
        white_level=white_level,
        skipped=sorted(skipped + listing.skipped),
        duplicate_pairs=duplicate_pairs,
        corrected=corrected,
        notes=[*listing.notes, *summary.format_group_count(samples, listing.group_source), *notes],
        task=task,
        unchecked_paths=unchecked_paths.intersection(sample.path for sample in samples),
    )


def prepare_evaluation_dataset(
    root: Path,
    settings: SplitParams,
    classes: Collection[str] = (),
    task: str = MULTICLASS,
    corrections_path: Path | None = None,
    seed: int = 0,
) -> PreparedDataset:
    """Validate a dataset for evaluation. Without a predefined split, every sample is in `test`.

    One class is enough. Identical files and near-duplicates stay, unless their labels conflict.

    Args:
        root: The dataset directory.
        settings: The `split` parameters.
        classes: The model's classes. A label that is a spelling of one takes that spelling.
        task: The model's task.
        corrections_path: A corrections file to apply, if any.
        seed: Determines the samples that `settings.test_per_class` keeps.

    Returns:
        A dataset with no folds and no white level. It includes a predefined training split, whose
        groups and near-duplicates show which test samples are not independent of training.

    Raises:
        ScenelabError: If the layout is invalid, or no labelled image can be used.
    """
    listing = read_labelled_samples(root, settings, task, is_for_training=False)
    dataset = _validate_dataset(root, listing, settings, classes, corrections_path)
    samples = dataset.samples
    if not listing.test_split:
        samples = [sample._replace(split="test") for sample in samples]
    corrected = _list_corrections(samples, listing.all_samples, dataset.new_labels)
    samples = _respell_labels(_apply_labels(samples, dataset.new_labels), classes, task)
    duplicate_pairs = leaks.list_duplicate_pairs(samples, dataset.clusters.pairs)
    conflicting_files = leaks.find_conflicting_files(samples)
    samples = _remove_samples(samples, conflicting_files)
    limits = {"train": None, "test": settings.test_per_class}
    samples = sorted(cap_samples_per_class(samples, limits, seed, task))
    skipped = dataset.skipped + conflicting_files + _list_exclusions(corrected, corrections_path)
    class_coverage.require_predefined_test_samples(samples, listing, skipped)
    if not samples:
        reasons = class_coverage.join_skip_reasons(skipped, {s.path for s in listing.samples})
        raise ScenelabError(f"no labelled image in {root} can be used ({reasons})")
    return PreparedDataset(
        samples=samples,
        folds={},
        audit_folds={},
        groups=leaks.build_memberships(samples, dataset.clusters.all_ids),
        white_level=None,
        skipped=sorted(skipped + listing.skipped),
        duplicate_pairs=duplicate_pairs,
        corrected=corrected,
        notes=[
            *listing.notes,
            *summary.format_group_count(samples, listing.group_source),
            *dataset.notes,
        ],
        task=task,
        unchecked_paths=dataset.unchecked_paths.intersection(sample.path for sample in samples),
    )


def _validate_dataset(
    root: Path,
    listing: DatasetListing,
    settings: SplitParams,
    classes: Iterable[str],
    corrections_path: Path | None,
) -> _ValidatedDataset:
    """Corrections are resolved after validation, because they may refer to a file's SHA-256."""
    all_paths = [sample.path for sample in listing.all_samples]
    table = CorrectionTable()
    if corrections_path:
        table = read_correction_table(resolve_project_path(corrections_path), all_paths)
    paths = {sample.path for sample in listing.samples} | table.paths
    validator = ImageValidator(root)
    checks = validator.validate_files([path for path in all_paths if path in paths])
    sha256_by_path = {path: check.sha256 for path, check in checks.items() if not check.error}

    merged_labels = {}
    if listing.task == MULTILABEL:
        merged_labels = label_copies.merge_labels(_select_usable_samples(listing, checks, {})[0])
        listing = listing._replace(samples=_apply_labels(listing.samples, merged_labels))
    new_labels, notes = resolve_corrections(
        table, listing.all_samples, sha256_by_path, classes, listing.task
    )
    samples, skipped = _select_usable_samples(listing, checks, new_labels)
    if listing.task != MULTILABEL:
        label_copies.refuse_copy_for_each_label(_apply_labels(samples, new_labels))
    unchecked_paths = find_unchecked_paths(root, samples) | listing.predicted_paths
    unchecked_paths -= find_checked_paths(table, sha256_by_path)
    redundant_copies = label_copies.find_redundant_copies(samples, merged_labels)
    samples = _remove_samples(samples, redundant_copies)
    return _ValidatedDataset(
        listing=listing,
        samples=samples,
        skipped=skipped + redundant_copies,
        checks=checks,
        new_labels=new_labels,
        unchecked_paths=frozenset(unchecked_paths),
        clusters=leaks.find_clusters(
            validator, samples, listing.task, is_enabled=settings.near_copies
        ),
        notes=notes,
    )


def _select_usable_samples(
    listing: DatasetListing, checks: Mapping[str, FileCheck], new_labels: Mapping[str, str]
) -> tuple[list[Sample], list[SkippedFile]]:
    """Return the sorted samples that have a label and decode, and the remaining files.

    Each sample gets its `sha256`, and the split "test" if it is in the predefined test split or
    else "train". It keeps the dataset's label, unless it has only a corrected one.
    """
    samples, skipped = [], []
    for path, label, split, _, group in (*listing.samples, *listing.unlabelled):
        if not label and path not in new_labels:
            skipped.append(SkippedFile(path, listing.skip_reasons[path]))
        elif checks[path].error:
            skipped.append(SkippedFile(path, checks[path].error))
        else:
            is_test = listing.test_split and split in (listing.test_split, "test")
            split = "test" if is_test else "train"
            label = label or new_labels[path]
            samples.append(Sample(path, label, split, checks[path].sha256, group))
    return sorted(samples), skipped


def _apply_labels(samples: Iterable[Sample], new_labels: Mapping[str, str]) -> list[Sample]:
    """Relabel the samples in `new_labels`, and omit those whose new label is empty."""
    relabelled = (
        sample._replace(label=new_labels[sample.path]) if sample.path in new_labels else sample
        for sample in samples
    )
    return [sample for sample in relabelled if sample.label]


def _remove_samples(samples: Iterable[Sample], skipped: Iterable[SkippedFile]) -> list[Sample]:
    skipped_paths = {file.path for file in skipped}
    return [sample for sample in samples if sample.path not in skipped_paths]


def _list_corrections(
    samples: Iterable[Sample], listed_samples: Iterable[Sample], new_labels: Mapping[str, str]
) -> list[Correction]:
    original_labels = {s.path: s.label for s in listed_samples if s.path in new_labels}
    return [
        Correction(sample.path, sample.split, original_labels[sample.path], new_labels[sample.path])
        for sample in samples
        if sample.path in new_labels
    ]


def _list_exclusions(corrected: Iterable[Correction], file: Path | None) -> list[SkippedFile]:
    reason = f"left out by {(file or CORRECTIONS_PATH).name}"
    return [
        SkippedFile(correction.path, reason) for correction in corrected if not correction.label
    ]


def _respell_labels(samples: Sequence[Sample], classes: Iterable[str], task: str) -> list[Sample]:
    labels = {sample.label for sample in samples}
    names = list_mentioned_names(labels, task)
    class_by_key = {get_class_key(name): name for name in classes}
    spellings = {name: class_by_key.get(get_class_key(name), name) for name in names}
    new_labels = {label: rename_labels(label, spellings, task) for label in labels}
    return [sample._replace(label=new_labels[sample.label]) for sample in samples]
