"""What only a training process of its own can show."""

import os
import platform
import subprocess
import sys

import pytest

from pacsai.training.runs import Run
from tests.node import PACSAI
from tests.peers import HOST, free_port

COUNT_FAULTS = """
import resource
from pacsai.training.memory import keep_freed_memory

keep_freed_memory()
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(100_000_000)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc")
def test_freed_memory_is_not_faulted_in_again():
    first, second = map(int, subprocess.check_output([sys.executable, "-c", COUNT_FAULTS]).split())
    assert second < first / 10


def test_two_processes_share_an_epoch_and_stop_together(site, tmp_path):
    def train(minutes):
        settings = ["backbone=test_resnet", "pretrained=false", "size=64", "batch_size=4", "epochs=2"]
        options = [f"--set={each}" for each in (*settings, "epoch_size=32", f"minutes={minutes}")]
        launch = [
            "--no-python",
            "--nproc-per-node=2",
            f"--master-addr={HOST}",
            f"--master-port={free_port()}",
        ]
        command = [*PACSAI, "train", "paper/local", "--data", site, "--out", tmp_path / "run", *options]
        subprocess.run(
            [sys.executable, "-m", "torch.distributed.run", *launch, *command],
            env=os.environ | {"ACCELERATE_USE_CPU": "true", "GLOO_SOCKET_IFNAME": "lo"},
            check=True,
            timeout=240,
        )

    train(minutes=1e-9)
    train(minutes=60)
    assert [epoch["steps"] for epoch in Run(tmp_path / "run").history] == [1, 4]
