"""The built-in tasks, and their construction by name."""

import alenv.utils.specs as specs
from alenv.core.tasks.base import Task
from alenv.core.tasks.classify import Classification
from alenv.core.tasks.multilabel import MultiLabel
from alenv.core.tasks.regression import Regression
from alenv.core.tasks.search import Search
from alenv.utils.errors import InputError

__all__ = [
    "TASKS",
    "Classification",
    "MultiLabel",
    "Regression",
    "Search",
    "Task",
    "TaskSpec",
    "make_task",
]

type TaskSpec = str | Task | type[Task]
TASKS = {
    task_type.name: f"{__name__}:{task_type.__name__}"
    for task_type in (Classification, Search, Regression, MultiLabel)
}
DERIVED_FIELDS = {"classes", "width", "names", "order"}


def make_task(spec: TaskSpec) -> Task:
    """Create a task that is not yet bound to a graph.

    Args:
        spec: A name with its settings, such as `"search(positive='fraud')"`, a subclass of `Task`
            or an instance.

    Returns:
        The task.

    Raises:
        InputError: If `spec` names no task or has an unknown setting.
    """
    task = specs.build_plugin("task", spec, TASKS) if isinstance(spec, str) else spec
    task = task() if isinstance(task, type) else task
    if not isinstance(task, Task):
        raise InputError(f"task must be one of {', '.join(TASKS)}; got task={spec!r}.")
    if isinstance(spec, str) and (derived := DERIVED_FIELDS & {*specs.parse_spec(spec)[1]}):
        raise InputError(f"{task.name} has no setting {derived.pop()}; it follows from the labels.")
    return task
