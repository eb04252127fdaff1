"""One task for each kind of network: its rows, samples, loss and metrics."""

from pacsai.training.tasks.base import Task
from pacsai.training.tasks.classify import GlobalTask, LocalTask, WideNetTask
from pacsai.training.tasks.gate import GateTask
from pacsai.training.tasks.lungs import LocaliserTask, SegmenterTask

TASKS: dict[str, type[Task]] = {
    "gate": GateTask,
    "localiser": LocaliserTask,
    "segmenter": SegmenterTask,
    "global": GlobalTask,
    "local": LocalTask,
    "widenet": WideNetTask,
}
