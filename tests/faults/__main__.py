"""python -m tests.faults celery --images 1000 --kills 50"""

import argparse
import json
import logging
import shutil
import sys
import tempfile
from pathlib import Path

from tests.faults import harness, isolation

parser = argparse.ArgumentParser(description=harness.__doc__)
parser.add_argument("mode", choices=["embedded", "celery", "partition"])
parser.add_argument("--images", type=int, default=1000)
parser.add_argument("--kills", type=int, default=50, help="or partitions")
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

isolated = isolation.enter()
if not isolated:
    if options.mode == "partition":
        sys.exit("Partitions need root on Linux, with unshare, nsenter, ip and nft.")
    print("No private mount can be made without root, so the disk will not be filled.")
logging.disable()
directory = Path(tempfile.mkdtemp(prefix="pacsai-faults-"))
print(f"The logs stay in {directory} if the run fails.", flush=True)
report = harness.Run(directory, **vars(options), isolated=isolated).execute()
print(json.dumps(report))
if any(report[name] for name in harness.MUST_BE_ZERO):
    sys.exit(1)
shutil.rmtree(directory)
