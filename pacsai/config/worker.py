"""The `[worker]` table."""

from typing import Literal

from pacsai.config.section import Amount, Count, FilePath, Section


class WorkerSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    processes: Count = 1
    threads: Count | None = None
    #: The most images read in one pass when a queue builds. Unset: 16 on a GPU, 1 on a CPU.
    batch: Count | None = None
    #: Run only this bundle, and take no job while another is active. Unset: follow the active one.
    bundle: FilePath | None = None
    #: A worker that makes no progress for this long is replaced.
    timeout_seconds: Amount = 60
    #: What a job may add to the worker's memory.
    memory_mb: Count = 4096
    #: How often an image may crash or hang a worker before it is quarantined.
    tries: Count = 3
    #: A worker silent for this long loses its jobs to the others.
    lease_seconds: Amount = 10
