"""Time and peak memory of a command, on Linux."""

import os
import subprocess
import sys
import time

SITULAB = [sys.executable, "-m", "situlab"]


def measure(*command):
    """Run a command, and return its seconds and its peak resident memory in GB."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6
