"""Prepare samples that come from Python objects rather than from a dataset directory."""

from collections.abc import Sequence
from pathlib import Path

from scenelab.datasets import summary
from scenelab.datasets.duplicates import leaks
from scenelab.datasets.label_sets import MULTICLASS
from scenelab.datasets.manifest import Sample, SkippedFile
from scenelab.datasets.prepare import PreparedDataset
from scenelab.datasets.splits import draw_folds
from scenelab.datasets.validation import ImageValidator
from scenelab.images import ImageSource, choose_white_level
from scenelab.params import SplitParams


def prepare_samples(
    samples: Sequence[Sample],
    sources: Sequence[ImageSource],
    settings: SplitParams,
    seed: int,
    task: str = MULTICLASS,
) -> PreparedDataset:
    """Find near-duplicates and draw validation folds, as `prepare_dataset` does for a directory.

    Args:
        samples: Each has a unique `path`, the split "train" or "test", and a digest of its source.
        sources: The image of each sample.
        settings: The `split` parameters, of which `near_copies` applies.
        seed: Determines the folds.
        task: The `task` parameter.

    Returns:
        All of `samples`, in their order. Those that can't be decoded are also in `skipped`.
    """
    validator = ImageValidator(Path())
    digests = [sample.sha256 for sample in samples]
    checks = validator.validate_sources(dict(zip(digests, sources, strict=True)))
    readable = [sample for sample in samples if not checks[sample.sha256].error]
    clusters = leaks.find_clusters(validator, readable, task, is_enabled=settings.near_copies)
    training = [sample for sample in samples if sample.split == "train"]
    folds = draw_folds(training, set(), seed, clusters.indivisible_ids, task)
    return PreparedDataset(
        samples=list(samples),
        folds=folds,
        audit_folds=folds,
        groups=leaks.build_memberships(samples, clusters.all_ids),
        white_level=choose_white_level(checks[sample.sha256].peak_level for sample in training),
        skipped=[SkippedFile(s.path, error) for s in samples if (error := checks[s.sha256].error)],
        duplicate_pairs=leaks.list_duplicate_pairs(samples, clusters.pairs),
        corrected=[],
        notes=summary.format_cluster_notes(samples, clusters),
        task=task,
    )
