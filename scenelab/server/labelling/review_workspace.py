"""Review a project's labels: show the audit's suspects, and save decisions in corrections.csv."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from scenelab.datasets.correction_editing import LabelCorrection, update_corrections
from scenelab.datasets.corrections import (
    CORRECTIONS_PATH,
    read_correction_table,
    resolve_corrections,
)
from scenelab.datasets.label_sets import MULTILABEL, NO_LABELS, get_strata
from scenelab.datasets.labels import get_class_key
from scenelab.datasets.listing import read_labelled_samples
from scenelab.datasets.manifest import read_manifest, read_unchecked_paths
from scenelab.errors import ScenelabError
from scenelab.evaluation.audit import Finding, read_audit
from scenelab.extraction.sources import hash_source
from scenelab.params import Params
from scenelab.server.labelling.messages import (
    Annotation,
    Card,
    Change,
    Edit,
    EditResult,
    NamedCount,
    Screen,
    ScreenRequest,
    Setup,
    WorkspaceSummary,
    validate_change,
)
from scenelab.server.labelling.screens import (
    build_page,
    build_view_error,
    group_by_class,
    select_page,
)

AUDIT_PATH = "results/audit.csv"  # These three are relative to the project directory.
MANIFEST_PATH = "data/manifest.csv"
UNCHECKED_PATH = "data/unchecked.csv"
NOTE_BY_FINDING = {"label": "", "odd": "Unlike the others", "conflict": "A copy has another label"}


class ReviewWorkspace:
    """The labels of the project in `directory`, whose dataset is at `root`. It is thread-safe.

    An image's annotation is its row of corrections.csv, and its suggestion is the dataset's label.
    Confirming a screen therefore records that those labels are right.

    Raises:
        ScenelabError: If the dataset or corrections.csv is invalid, here or in any method.
    """

    mode = "review"

    def __init__(self, directory: Path, root: Path, params: Params) -> None:
        self.root = root
        self._directory = directory
        self._params = params
        self._lock = threading.RLock()
        self._audit_time: int | None = None
        self._reload_if_audit_changed()
        self._read_annotations()

    def has_image(self, path: str) -> bool:
        """Return whether `path`, relative to `root`, is one of the dataset's images."""
        return path in self._samples

    def build_summary(self) -> WorkspaceSummary:
        """Return the classes, the size of each view, and the next step."""
        with self._lock:
            self._reload_if_audit_changed()
            annotations = self._read_annotations()
            paths_by_view = self._list_views(annotations)
            views = [
                NamedCount(name=view, count=len(paths))
                for view, paths in paths_by_view.items()
                if paths or view != "unchecked"
            ]
            return WorkspaceSummary(
                task=self._setup.task,
                classes=[NamedCount(name=name) for name in self._setup.classes],
                views=views,
                next_command="dvc repro" if annotations else "",
            )

    def build_screen(self, request: ScreenRequest) -> Screen:
        """Return a screen of the view suspects, unchecked, corrected or excluded."""
        with self._lock:
            self._reload_if_audit_changed()
            annotations = self._read_annotations()
            paths = self._list_views(annotations).get(request.view)
            if paths is None:
                raise build_view_error(request)
            cards = [self._build_card(path, annotations) for path in select_page(paths, request)]
            groups = group_by_class(cards, self._setup)
        if request.view in ("suspects", "unchecked"):
            return Screen(groups=groups, total=len(paths))
        return build_page(groups, len(paths), request)

    def apply_edit(self, edit: Edit) -> EditResult:
        """Save the changes whose `before` is still what corrections.csv has."""
        with self._lock:
            annotations = self._read_annotations()
            changes, conflicts = [], []
            for change in edit.changes:
                validate_change(change, self._samples, self._setup)
                current = annotations.get(change.path, Annotation())
                if current.has_same_decision(change.after):
                    continue
                if current.has_same_decision(change.before):
                    changes.append(change)
                else:
                    conflicts.append(change.path)
            if changes:
                corrections = {change.path: self._build_correction(change) for change in changes}
                update_corrections(self._directory / CORRECTIONS_PATH, corrections)
                annotations = self._read_annotations()
            return EditResult(
                edit=Edit(changes=changes),
                conflicts=conflicts,
                annotations={c.path: annotations.get(c.path, Annotation()) for c in edit.changes},
                workspace=self.build_summary(),
            )

    def _reload_if_audit_changed(self) -> None:
        """Follow a `dvc repro` that ran meanwhile. While it runs, the audit is missing."""
        directory, params = self._directory, self._params
        audit_path = directory / AUDIT_PATH
        audit_time = audit_path.stat().st_mtime_ns if audit_path.exists() else self._audit_time
        if audit_time is None:
            raise ScenelabError(f"{audit_path} doesn't exist yet; run `dvc repro` in {directory}")
        if audit_time == self._audit_time:
            return
        listing = read_labelled_samples(self.root, params.split, params.task)
        self._samples = {sample.path: sample for sample in (*listing.samples, *listing.unlabelled)}
        self._digests = {s.path: s.sha256 for s in read_manifest(directory / MANIFEST_PATH)}
        self._findings = _index_findings(read_audit(audit_path))
        unchecked_path = directory / UNCHECKED_PATH
        unchecked_paths = read_unchecked_paths(unchecked_path) if unchecked_path.exists() else ()
        self._unchecked_paths = sorted(unchecked_paths)

        labels = {sample.label for sample in listing.samples}
        names = {name for label in labels for name in get_strata(label, params.task)}
        if params.task == MULTILABEL:
            names.discard(NO_LABELS)
        classes = {get_class_key(name): name for name in (*params.classes, *sorted(names))}
        self._setup = Setup(task=params.task, classes=tuple(sorted(classes.values())))
        self._audit_time = audit_time

    def _read_annotations(self) -> dict[str, Annotation]:
        """Return the effect of each row that `prepare` would apply, in row order."""
        table = read_correction_table(self._directory / CORRECTIONS_PATH, self._samples)
        rows = [
            row
            for row in table.rows
            if row.path in self._samples
            and row.sha256 in ("", self._digests.get(row.path, row.sha256))
        ]
        samples = {row.path: self._samples[row.path] for row in rows}
        table = table._replace(rows=[row._replace(sha256="") for row in rows])
        changed_labels, _ = resolve_corrections(
            table, list(samples.values()), {}, self._setup.classes, self._setup.task
        )
        labels = {path: changed_labels.get(path, sample.label) for path, sample in samples.items()}
        return {path: Annotation(label=text, is_skipped=not text) for path, text in labels.items()}

    def _list_views(self, annotations: Mapping[str, Annotation]) -> dict[str, list[str]]:
        def list_unreviewed(paths: Sequence[str]) -> list[str]:
            return [path for path in paths if path in self._samples and path not in annotations]

        recent_paths = list(reversed(list(annotations)))
        return {
            "suspects": list_unreviewed(list(self._findings)),
            "unchecked": list_unreviewed(self._unchecked_paths),
            "corrected": [path for path in recent_paths if annotations[path].label],
            "excluded": [path for path in recent_paths if annotations[path].is_skipped],
        }

    def _build_card(self, path: str, annotations: Mapping[str, Annotation]) -> Card:
        finding = self._findings.get(path, Finding(path, "label", 0))
        return Card(
            path=path,
            annotation=annotations.get(path, Annotation()),
            suggestion=self._samples[path].label,
            alternative=finding.suggestion,
            note=NOTE_BY_FINDING[finding.finding],
            duplicate_path=finding.other,
        )

    def _build_correction(self, change: Change) -> LabelCorrection | None:
        if not (change.after.label or change.after.is_skipped):
            return None
        self._digests[change.path] = hash_source(self.root / change.path)
        return LabelCorrection(change.after.label, self._digests[change.path])


def _index_findings(findings: Sequence[Finding]) -> dict[str, Finding]:
    """Return each suspect's first finding, most suspect first. A conflict has two suspects."""
    findings_by_path: dict[str, Finding] = {}
    for finding in findings:
        if finding.finding not in NOTE_BY_FINDING:
            continue
        findings_by_path.setdefault(finding.path, finding)
        if finding.other:
            mirrored = finding._replace(path=finding.other, other=finding.path)
            findings_by_path.setdefault(finding.other, mirrored)
    return findings_by_path
