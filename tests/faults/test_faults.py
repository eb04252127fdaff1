import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults import isolation
from tests.faults.harness import MUST_BE_ZERO
from tests.peers import program


@pytest.mark.parametrize(
    ("mode", "images", "kills"), [("embedded", 32, 3), ("celery", 44, 5), ("partition", 10, 1)]
)
def test_each_image_gets_exactly_one_set_of_results(mode, images, kills):
    if mode != "embedded":
        program("redis-server"), program("postgres")
    if mode == "partition" and not isolation.possible():
        pytest.skip("network namespaces need root")
    command = [sys.executable, "-m", "tests.faults", mode, f"--images={images}", f"--kills={kills}"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    report = json.loads(run.stdout.splitlines()[-1])
    assert [report[name] for name in MUST_BE_ZERO] == [0] * len(MUST_BE_ZERO)
    assert sum(report["faults"].values()) >= kills
