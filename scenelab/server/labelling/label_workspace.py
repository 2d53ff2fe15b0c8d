"""Label a directory: choose each screen's images, and save decisions in its labels.csv."""

import threading
import time
from collections.abc import Sequence
from typing import Any

from scenelab.datasets.label_sets import MULTILABEL, format_label_set
from scenelab.errors import ScenelabError, format_list
from scenelab.params import SplitParams
from scenelab.project.shell import format_command
from scenelab.recipes import DEFAULT_RECIPE, find_recipe
from scenelab.retrieval.index import EmbeddingIndex
from scenelab.retrieval.learner import ActiveLearner
from scenelab.retrieval.search import search_images, search_text
from scenelab.server.labelling.class_editing import plan_class_edit
from scenelab.server.labelling.label_store import LabelStore
from scenelab.server.labelling.messages import (
    Card,
    ClassCommand,
    Edit,
    EditResult,
    ExtractionStatus,
    Group,
    NamedCount,
    Screen,
    ScreenRequest,
    WorkspaceSummary,
)
from scenelab.server.labelling.screens import (
    build_page,
    build_view_error,
    group_by_class,
    select_page,
)

# A tab's images are withheld from other tabs for this long, since nothing reports that it closed.
RESERVATION_SECONDS = 600
ESTIMATE_REFRESH_IMAGE_COUNT = 50  # During extraction, the estimate is renewed this often.


class LabelWorkspace:
    """The labelling of the images in `index`. It is thread-safe.

    `settings` may name the columns and the encoding of labels.csv. Every method raises
    ScenelabError if labels.csv has become malformed.
    """

    mode = "label"

    def __init__(self, index: EmbeddingIndex, settings: SplitParams) -> None:
        self._recipe = find_recipe(index.backbone)
        self.root = index.root
        self.index = index
        self._lock = threading.RLock()  # Guards the attributes below. Fitting doesn't hold it.
        self._store = LabelStore(index.root, index.paths, settings)
        self._is_extracting = False
        self._reservations: dict[str, tuple[float, list[str]]] = {}  # Expiry and paths, by tab.

    def has_image(self, path: str) -> bool:
        """Return whether `path`, relative to `root`, is one of the images."""
        return path in self.index

    def start_extraction(self) -> None:
        """Start embedding the images in the background, unless that has been done."""
        with self._lock:
            if not self._is_extracting:
                self._is_extracting = True
                self.index.start_indexing(list(self._store.labels))

    def apply_options(self, class_names: Sequence[str], *, is_multilabel: bool) -> None:
        """Apply the command's options. A class that an earlier run was given isn't added again."""
        if is_multilabel:
            self.apply_class_command(ClassCommand(action="set_task", task="multilabel"))
        with self._lock, self._store.lock_files():
            names = [name for name in class_names if name not in self._store.requested_classes]
            edit = plan_class_edit(self._store, ClassCommand(action="add", names=names))
            self._store.apply_edit(edit, requested_classes=names)

    def apply_edit(self, edit: Edit) -> EditResult:
        """Save `edit`. See `LabelStore.apply_edit`."""
        with self._lock, self._store.lock_files():
            return self._save_edit(edit)

    def apply_class_command(self, command: ClassCommand) -> EditResult:
        """Change the classes or the task. See `plan_class_edit`."""
        with self._lock, self._store.lock_files():
            return self._save_edit(plan_class_edit(self._store, command))

    def build_summary(self) -> WorkspaceSummary:
        """Return the classes, the counts and the next step."""
        status = self.index.get_status()
        with self._lock:
            store = self._store
            store.reload_if_changed()
            counts, training_counts = store.count_labels(), store.count_labels("train")
            views = [NamedCount(name="next"), NamedCount(name="random")]
            views.append(NamedCount(name="labelled", count=len(store.labels)))
            for view in ("incomplete", "skipped"):
                if paths := self._list_paths(ScreenRequest(view=view)):
                    views.append(NamedCount(name=view, count=len(paths)))
            setup, revision, missing_paths = store.setup, store.revision, store.missing_paths
            removed_paths = store.removed_paths

        warnings = []
        if status.unreadable:
            warnings.append(f"Unreadable, so not shown: {format_list(status.unreadable, 2)}")
        if missing_paths:
            names = format_list(missing_paths, 2)
            warnings.append(f"labels.csv names missing files, which stop training: {names}")
        if removed_paths:
            warnings.append(
                f"Another program removed this page's labels of {format_list(removed_paths, 2)}. "
                "A spreadsheet does that if it saves a copy of labels.csv that was opened earlier."
            )
        untrained_classes = [name for name in setup.classes if name not in training_counts]
        if untrained_classes and training_counts:
            warnings.append(
                f"No training image has {format_list(untrained_classes, 3)}. Training needs an "
                "image of each class, which a search may find."
            )
        min_class_count = 1 if setup.task == MULTILABEL else 2
        can_train = len(training_counts) >= min_class_count
        extraction_step = status.embedded_count // ESTIMATE_REFRESH_IMAGE_COUNT
        return WorkspaceSummary(
            task=setup.task,
            classes=[NamedCount(name=name, count=counts[name]) for name in setup.classes],
            views=views,
            revision=f"{revision}-{extraction_step}-{status.is_complete}",
            extraction=ExtractionStatus(
                image_count=status.image_count,
                embedded_count=status.embedded_count,
                is_complete=status.is_complete,
                error=status.error,
            ),
            warnings=warnings,
            next_command=self._format_train_command(setup.task) if can_train else "",
        )

    def build_screen(self, request: ScreenRequest) -> Screen:
        """Return a screen of the view next, random, search, labelled, incomplete or skipped."""
        self.start_extraction()
        if request.view in ("next", "random"):
            return self._build_labelling_screen(request)
        if request.view == "search":
            return self.search_images(request)
        with self._lock:
            self._store.reload_if_changed()
            paths = self._list_paths(request)
            if request.view == "incomplete":
                cards = [
                    self._build_card(p, suggestion=format_label_set(self._store.labels[p].labels))
                    for p in paths[: request.count]
                ]
                return Screen(groups=group_by_class(cards, self._store.setup), total=len(paths))
            cards = list(map(self._build_card, select_page(paths, request)))
            return build_page(group_by_class(cards, self._store.setup), len(paths), request)

    def search_images(self, request: ScreenRequest, image_data: bytes | None = None) -> Screen:
        """Return a page of the best matches for `image_data`, or else the request's path or text.

        Raises:
            ScenelabError: If the query is blank or unreadable, or needs a missing text encoder.
        """
        result_count = request.offset + request.count + 1  # One more shows that a page follows.
        if image_data is not None:
            results = search_images(self.index, [image_data], result_count)
        elif request.path is None:
            results = search_text(self.index, request.text or "", result_count)
        elif self.has_image(request.path):
            results = search_images(self.index, [request.path], result_count)
        else:
            raise ScenelabError(f"path={request.path!r} is not an image of this directory")
        paths = [result.path for result in results]
        with self._lock:
            self._store.reload_if_changed()
            cards = list(map(self._build_card, select_page(paths, request)))
        groups = [Group(kind="results", cards=cards)] if cards else []
        return build_page(groups, len(paths), request).model_copy(update={"total": None})

    def estimate_score(self) -> dict[str, Any]:
        """Return the test split's `score` and the labelling's `progress`. Either may be None.

        The score has a `skipped_count`, of the random sample's images that it leaves out.
        """
        learner = self._fit_learner()
        score, progress = learner.estimate_score(), learner.measure_progress()
        with self._lock:
            skipped_count = self._store.count_skipped_test_images()
        return {
            "score": score and score._asdict() | {"skipped_count": skipped_count},
            "progress": progress and progress._asdict(),
        }

    def _format_train_command(self, task: str) -> str:
        options = ["-S", f"task={task}"] if task == MULTILABEL else []
        if self._recipe != DEFAULT_RECIPE:
            options += ["--recipe", self._recipe]
        return format_command("scenelab", "train", self.root, "-o", "model.safetensors", *options)

    def _save_edit(self, edit: Edit) -> EditResult:
        applied_edit, conflicts = self._store.apply_edit(edit)
        paths = [change.path for change in edit.changes]
        return EditResult(
            edit=applied_edit,
            conflicts=conflicts,
            annotations={path: self._store.get_annotation(path) for path in paths},
            workspace=self.build_summary(),
        )

    def _fit_learner(self) -> ActiveLearner:
        with self._lock:
            self._store.reload_if_changed()
            setup, labels = self._store.setup, dict(self._store.labels)
        return ActiveLearner(self.index, setup.task, labels, setup.classes)

    def _build_labelling_screen(self, request: ScreenRequest) -> Screen:
        status = self.index.get_status()
        is_extracting = not status.is_complete and not status.error
        if is_extracting and not self.index.wait_for_images(request.count, timeout=0):
            return Screen(is_waiting=True)

        learner = self._fit_learner()
        with self._lock:
            unusable_paths = self._store.skipped_paths + list(self._store.unfillable_paths)
            reserved_paths = self._list_reserved_paths(request.tab_id)
        training_paths, test_paths = _select_paths(
            learner, request, unusable_paths + reserved_paths
        )
        if reserved_paths and not (training_paths or test_paths):
            training_paths, test_paths = _select_paths(learner, request, unusable_paths)
        suggestions = learner.suggest_labels(training_paths)

        with self._lock:
            expiry_time = time.monotonic() + RESERVATION_SECONDS
            self._reservations[request.tab_id] = (expiry_time, training_paths + test_paths)
            cards = []
            for path, suggestion in zip(training_paths, suggestions, strict=True):
                label = format_label_set(suggestion.labels) if suggestion else ""
                confidence = suggestion.confidence if suggestion else None
                cards.append(self._build_card(path, suggestion=label, confidence=confidence))
            cards.sort(key=lambda card: -(card.confidence or 0))
            groups = group_by_class(cards, self._store.setup)
            if test_cards := [self._build_card(path, is_random=True) for path in test_paths]:
                groups.insert(0, Group(kind="random", cards=test_cards))
        return Screen(groups=groups, is_waiting=is_extracting and not groups)

    def _list_reserved_paths(self, tab_id: str) -> list[str]:
        """Return the images that other tabs are showing."""
        now = time.monotonic()
        self._reservations = {tab: r for tab, r in self._reservations.items() if r[0] > now}
        others = [paths for tab, (_, paths) in self._reservations.items() if tab != tab_id]
        return [path for paths in others for path in paths]

    def _list_paths(self, request: ScreenRequest) -> list[str]:
        store = self._store
        if request.view == "skipped":
            return store.skipped_paths[::-1]
        if request.view == "incomplete":
            return [p for p, e in store.labels.items() if e.unlabelled and not store.is_locked(p)]
        if request.view != "labelled":
            raise build_view_error(request)
        entries = reversed(store.labels.items())
        return [path for path, entry in entries if request.class_name in (None, *entry.labels)]

    def _build_card(self, path: str, *, is_random: bool = False, **fields: Any) -> Card:
        annotation = self._store.get_annotation(path)
        return Card(
            path=path,
            annotation=annotation,
            # A test image stays one if it is restored or cleared, and then labelled.
            is_random=is_random or annotation.split == "test",
            is_locked=self._store.is_locked(path),
            **fields,
        )


def _select_paths(
    learner: ActiveLearner, request: ScreenRequest, excluded_paths: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return a screen's images for the training split, and those for the test split."""
    if request.view == "random":
        return [], learner.select_test(request.count, excluded_paths)
    return learner.select_screen(request.count, excluded_paths)
