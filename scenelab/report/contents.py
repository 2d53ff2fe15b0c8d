"""The inputs of the HTML report and of the terminal summary."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from scenelab.datasets.corrections import CorrectionTable
from scenelab.datasets.demo import DEMO_DIRECTORY
from scenelab.datasets.label_sets import MULTILABEL, parse_label_set
from scenelab.datasets.manifest import Correction, Sample, SkippedFile
from scenelab.evaluation.audit import Finding
from scenelab.evaluation.results import EvaluationResults

MIN_SUSPECT_SCORE = 0.5  # A `label` finding with a lower score is not counted as a suspect label.


class CommandRun(NamedTuple):
    """The command that evaluated a model outside a project, where no output file exists."""

    name: Literal["train", "evaluate"]
    model_path: Path
    report_path: Path | None = None  # The page's links to images are relative to it.
    left_out_count: int = 0  # The model's training images that `evaluate` did not score.


class ClassEvidence(NamedTuple):
    """The terms of one class's logit for one image: it is `baseline + contributions.sum()`."""

    name: str
    baseline: float  # The class's logit for the mean training image.
    contributions: np.ndarray  # [cells]


@dataclass(frozen=True)
class ReportContents:
    """Everything that a report displays.

    Attributes:
        root: The dataset directory.
        samples: The manifest.
        skipped: The files that `prepare` excluded.
        results: Each method's evaluation, by the method's key.
        evidence: The result of `compute_evidence`.
        findings: The label audit's findings, most suspect first.
        applied_corrections: The changes that corrections.csv made.
        correction_table: The contents of corrections.csv, which a save from the page extends.
        white_level: The dataset's white level for 16-bit images, if it has one.
        unchecked_paths: The samples whose labels a model gave and nobody has confirmed.
        command: The command that made the results, or None for a project's pipeline.
    """

    root: Path
    samples: Sequence[Sample]
    skipped: Sequence[SkippedFile]
    results: Mapping[str, EvaluationResults]
    evidence: Mapping[str, Sequence[ClassEvidence]] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    applied_corrections: Sequence[Correction] = ()
    correction_table: CorrectionTable = field(default_factory=CorrectionTable)
    white_level: int | None = None
    unchecked_paths: Collection[str] = frozenset()
    command: CommandRun | None = None

    @cached_property
    def best_method(self) -> str:
        """The method with the best validation score. Selecting on the test score would bias it."""
        return max(
            self.results, key=lambda key: self.results[key].scores["validation_accuracy"] or 0
        )

    @property
    def best_results(self) -> EvaluationResults:
        return self.results[self.best_method]

    @property
    def model_classes(self) -> set[str]:
        """The classes that any method's model has."""
        classes: set[str] = set()
        for results in self.results.values():
            classes.update(entry["class"] for entry in results.metrics["per_class"])
        return classes

    @property
    def ood_entries(self) -> list[dict[str, Any]]:
        """The metrics of each label that the test images have and the model lacks."""
        return self.best_results.metrics.get("out_of_distribution", [])

    @property
    def ood_classes(self) -> list[str]:
        """The labels that the test images have and the model lacks."""
        return sorted(self.best_results.missing_classes)

    @property
    def non_independent_classes(self) -> list[str]:
        return self.best_results.metrics.get("non_independent_classes", [])

    @cached_property
    def class_counts(self) -> Counter[tuple[str, str]]:
        """The number of samples by class and split."""
        counts: Counter[tuple[str, str]] = Counter()
        for sample in self.samples:
            for name in self.parse_label(sample.label):
                counts[name, sample.split] += 1
        return counts

    @property
    def has_training_split(self) -> bool:
        """False for `evaluate`, which knows nothing of the model's training images."""
        return self.command is None or self.command.name == "train"

    @cached_property
    def is_multilabel(self) -> bool:
        return self.best_results.task.name == MULTILABEL

    def parse_label(self, label: str) -> tuple[str, ...]:
        """Return the classes that the text of a label or of a prediction names."""
        if self.is_multilabel:
            return parse_label_set(label).present
        return (label,) if label else ()

    @property
    def is_demo(self) -> bool:
        return self.root.match(str(DEMO_DIRECTORY))

    @property
    def suspect_labels(self) -> list[Finding]:
        return [
            finding
            for finding in self.findings
            if finding.finding == "label" and finding.score >= MIN_SUSPECT_SCORE
        ]
