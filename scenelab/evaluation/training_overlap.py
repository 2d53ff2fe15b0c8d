"""Keep a model's training images, and their near-duplicates, out of an evaluation."""

from collections.abc import Collection

from scenelab.datasets.duplicates.leaks import find_fixed_view_clusters, find_leaked_samples
from scenelab.datasets.manifest import SkippedFile
from scenelab.datasets.prepare import PreparedDataset
from scenelab.errors import ScenelabError

NEAR_DUPLICATE_REASON = "a near-duplicate of a training image"


def separate_training_images(
    dataset: PreparedDataset, training_digests: Collection[str]
) -> PreparedDataset:
    """Move the training images of `dataset` to the split `train`, and skip their near-duplicates.

    As in `prepare`, the frames of a fixed camera are not skipped, and are reported as not
    independent of training. The rest of a predefined training split is removed, and those of its
    samples that `prepare` drops as leaks count as skipped.

    Args:
        dataset: The samples to score, in the split `test`, and any predefined training split.
        training_digests: The SHA-256 of each training image.

    Raises:
        ScenelabError: If no test sample is left.
    """
    samples = [
        sample._replace(split="train") if sample.sha256 in training_digests else sample
        for sample in dataset.samples
    ]
    cluster_ids = {s.sha256: dataset.groups[s.path].cluster for s in samples}
    cluster_ids = {sha256: cluster for sha256, cluster in cluster_ids.items() if cluster}
    fixed_views = find_fixed_view_clusters(samples, cluster_ids, dataset.task)
    cluster_ids = {sha256: id_ for sha256, id_ in cluster_ids.items() if id_ not in fixed_views}
    leaking_clusters = {id_ for sha256, id_ in cluster_ids.items() if sha256 in training_digests}

    other_samples = [sample for sample in samples if sample.sha256 not in training_digests]
    kept, skipped = [], [*dataset.skipped, *find_leaked_samples(other_samples, cluster_ids)]
    for sample in samples:
        if sample.sha256 in training_digests:
            kept.append(sample)
        elif sample.split == "test" and cluster_ids.get(sample.sha256) in leaking_clusters:
            skipped.append(SkippedFile(sample.path, NEAR_DUPLICATE_REASON))
        elif sample.split == "test":
            kept.append(sample)
    if not any(sample.split == "test" for sample in kept):
        test_count = sum(sample.split == "test" for sample in dataset.samples)
        raise ScenelabError(
            f"all {test_count} images are training images of the model, or near-duplicates of "
            "them; evaluate it on images that it was not trained on"
        )
    return dataset._replace(samples=kept, skipped=sorted(skipped))
