"""The JSON values that the labelling page and its server exchange."""

from collections.abc import Container, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from scenelab.datasets.label_sets import MULTILABEL, parse_label_set
from scenelab.errors import ScenelabError, format_list
from scenelab.params import TaskName

MAX_CARD_COUNT = 200


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Annotation(Message):
    """What is saved about one image. The default is nothing."""

    label: str = ""  # A class name, or under the multi-label task a label set.
    split: Literal["", "train", "test"] = ""
    is_skipped: bool = False  # In a project, whether corrections.csv leaves it out.

    def has_same_decision(self, other: "Annotation") -> bool:
        """Return whether the two are equal, apart from their splits."""
        return (self.label, self.is_skipped) == (other.label, other.is_skipped)


class Change(Message):
    """Replaces an image's annotation, provided that it still is `before`."""

    path: str
    before: Annotation
    after: Annotation


class Setup(Message):
    task: TaskName
    classes: tuple[str, ...]


class SetupChange(Message):
    before: Setup
    after: Setup


class Edit(Message):
    """One undoable step. Swapping each `before` and `after` gives its inverse."""

    changes: Sequence[Change] = ()
    setup_change: SetupChange | None = None


class ClassCommand(Message):
    action: Literal["add", "rename", "remove", "set_task"]
    names: Sequence[str] = ()  # For add.
    name: str = ""  # For rename and remove.
    new_name: str = ""  # For rename. Another class's name merges the two.
    task: TaskName = "multiclass"  # For set_task.


class ScreenRequest(Message):
    view: str
    count: Annotated[int, Field(ge=1, le=MAX_CARD_COUNT)] = 24
    offset: Annotated[int, Field(ge=0)] = 0
    tab_id: Annotated[str, Field(max_length=64)] = ""
    class_name: str | None = None  # Filters the view `labelled`.
    text: str | None = None  # The view `search` takes this or `path`.
    path: str | None = None


class Card(Message):
    path: str
    annotation: Annotation
    suggestion: str = ""  # The label that confirming the screen saves.
    confidence: float | None = None
    alternative: str = ""  # The label that the audit proposes instead of `suggestion`.
    note: str = ""
    duplicate_path: str = ""
    is_random: bool = False  # Whether its label belongs in the test split.
    is_locked: bool = False  # Whether something other than the page wrote its label.


class Group(Message):
    kind: Literal["class", "random", "unsuggested", "results"]
    name: str = ""  # The class, for the kind `class`.
    cards: Sequence[Card]


class Screen(Message):
    groups: Sequence[Group] = ()
    total: int | None = None  # The number of images in the view, if it is a list.
    next_offset: int | None = 0  # None on a list's last page. 0 if confirmed images leave the view.
    is_waiting: bool = False  # Whether it is empty only because extraction is under way.


class NamedCount(Message):
    name: str
    count: int | None = None


class ExtractionStatus(Message):
    image_count: int
    embedded_count: int
    is_complete: bool
    error: str


class WorkspaceSummary(Message):
    """Everything that the page shows around the images."""

    task: TaskName
    classes: Sequence[NamedCount]
    views: Sequence[NamedCount]
    revision: str = ""  # Changes whenever the score estimate may have.
    extraction: ExtractionStatus | None = None
    warnings: Sequence[str] = ()
    next_command: str = ""


class EditResult(Message):
    edit: Edit  # The part that was applied.
    conflicts: Sequence[str]  # The paths of the changes that were refused.
    annotations: dict[str, Annotation]  # What is now saved for each path of the request.
    workspace: WorkspaceSummary


def validate_change(change: Change, paths: Container[str], setup: Setup) -> None:
    """Raise ScenelabError if `change` names an image outside `paths`, or an unknown class."""
    if change.path not in paths:
        raise ScenelabError(f"path={change.path!r} is not an image of this directory")
    names = {change.after.label} - {""}
    if setup.task == MULTILABEL:
        present, unlabelled = parse_label_set(change.after.label)
        names = {*present, *unlabelled}
    if unknown_names := names.difference(setup.classes):
        raise ScenelabError(
            f"there is no class named {format_list(sorted(unknown_names))}; it may have been "
            "renamed in another tab, so reload the page"
        )
