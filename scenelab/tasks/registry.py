"""The registry of tasks."""

from scenelab.errors import ScenelabError, format_list
from scenelab.storage.models import StoredModel
from scenelab.tasks.interface import Task
from scenelab.tasks.multiclass import MulticlassTask
from scenelab.tasks.multilabel.task import MultilabelTask

TASKS: dict[str, Task] = {task.name: task for task in (MulticlassTask(), MultilabelTask())}
DEFAULT_TASK_NAME = "multiclass"


def get_task(name: str = DEFAULT_TASK_NAME) -> Task:
    """Return the task called `name`.

    Raises:
        ScenelabError: No such task is registered.
    """
    if name not in TASKS:
        raise ScenelabError(
            f"task {name!r} is unknown; use {format_list(TASKS)}, or upgrade scenelab"
        )
    return TASKS[name]


def get_model_task(model: StoredModel) -> Task:
    """Return the task that `model` was trained for, or the default task if it names none."""
    return get_task(model.info.get("task", DEFAULT_TASK_NAME))
