"""The `[worker]` table."""

from typing import Literal

from pacsai.config.section import Amount, Count, Section


class WorkerSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Count | None = None
    #: The most images read in one pass when a queue builds. Unset: 16 on a GPU, and 1 on a CPU, which gains nothing.
    batch: Count | None = None
    #: A worker that spends longer on one step of one image is replaced.
    timeout_seconds: Amount = 60
    #: What one job may add to the worker's memory.
    memory_mb: Count = 4096
    #: How often an image may crash or hang a worker before it is quarantined.
    tries: Count = 3
    #: A worker silent for this long loses its jobs to the others.
    lease_seconds: Amount = 10
