"""The task's encoding of label sets: int8 [N, C], for N samples and C labels."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from scenelab.datasets.label_sets import format_label_set, parse_label_set

PRESENT, ABSENT, UNLABELLED = 1, 0, -1


def encode_label_sets(texts: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Encode each sample's label-set text as a row. Names that `classes` lacks are ignored."""
    class_indices = {name: index for index, name in enumerate(classes)}
    labels = np.full((len(texts), len(classes)), ABSENT, np.int8)
    for row, text in zip(labels, texts, strict=True):
        present, unlabelled = parse_label_set(text)
        for names, value in ((unlabelled, UNLABELLED), (present, PRESENT)):
            row[[class_indices[name] for name in names if name in class_indices]] = value
    return labels


def format_label_sets(is_present: np.ndarray, classes: Sequence[str]) -> list[str]:
    """Return the label-set text of each row of `is_present`, bool [N, C]."""
    return [format_label_set(compress(classes, row.tolist())) for row in is_present]


def find_exact_matches(is_predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return whether `is_predicted` [N, C] agrees with every labelled cell of a sample, [N]."""
    return ((is_predicted == (labels == PRESENT)) | (labels == UNLABELLED)).all(1)
