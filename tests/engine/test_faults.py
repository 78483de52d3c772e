"""Real faults: killed processes, full and read-only disks, rival processes and dying cluster workers."""

import json
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from helpers import SITULAB, contents, missing

import situlab


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def tiles_in(path):
    return [file for file in path.glob("unfinished/*/tiles-*/*.npz") if not file.name.startswith(".")]


@contextmanager
def running(*command):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def with_own_mounts(script):
    """Run a shell script that may mount, in a private namespace."""
    try:
        subprocess.run(["unshare", "-rm", "true"], check=True)
    except (OSError, subprocess.CalledProcessError):
        missing("Linux user namespaces, to mount a small or read-only disk")
    return subprocess.run(["unshare", "-rm", "sh", "-ec", script], capture_output=True, text=True)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A section with enough tiles to interrupt, and the labels of an undisturbed run."""
    folder = tmp_path_factory.mktemp("wide")
    situlab.write_simulation(folder / "data", seed=1, size_um=(1100, 600))
    cells = situlab.run_method(situlab.open_section(folder / "data", folder / "work"), situlab.Assign())
    return folder / "data", cells.labels()


def test_after_kill_9_earlier_results_are_whole_and_the_run_resumes(wide, tmp_path):
    work = situlab.open_section(wide[0], tmp_path / "work")
    before = contents(work.path / "results")
    with running(*SITULAB, "segment", "assign", work.path, "--workers", 1):
        wait_until(lambda: len(tiles_in(work.path)) >= 2)
    work, n_finished, steps = situlab.open_section(work.path), len(tiles_in(work.path)), []
    assert (list(work.segmentations), contents(work.path / "results")) == (["vendor", "vendor-nuclei"], before)
    cells = situlab.run_method(work, situlab.Assign(), monitor=situlab.Monitor(steps.append))
    assert next(step.done for step in steps if step.stage == situlab.Assign.title) == n_finished
    assert np.array_equal(cells.labels(), wide[1])
    assert not list((work.path / "unfinished").iterdir())


def test_after_kill_9_while_indexing_the_same_command_works(wide, tmp_path):
    with running(*SITULAB, "info", wide[0], "-w", tmp_path / "work"):
        wait_until((tmp_path / "work" / "section").exists)
    assert len(situlab.open_section(wide[0], tmp_path / "work")["vendor"].labels()) == len(wide[1])


def test_a_cancelled_run_resumes_from_its_finished_tiles(wide, tmp_path):
    work = situlab.open_section(wide[0], tmp_path / "work")
    monitor = situlab.Monitor(lambda step: step.stage == situlab.Assign.title and step.done == 2 and monitor.cancel())
    with pytest.raises(situlab.Cancelled):
        situlab.run_method(work, situlab.Assign(), monitor=monitor)
    assert "assign" not in work.segmentations
    assert len(tiles_in(work.path)) >= 2
    assert np.array_equal(situlab.run_method(work, situlab.Assign()).labels(), wide[1])


def test_a_full_disk_gives_one_message_and_the_run_resumes(wide, tmp_path):
    work = situlab.open_section(wide[0], tmp_path / "work")
    room = sum(file.stat().st_size for file in work.path.rglob("*")) + 1_500_000
    (disk := tmp_path / "disk").mkdir()
    segment = shlex.join([*SITULAB, "segment", "assign", str(disk / "work")])
    done = with_own_mounts(
        f"mount -t tmpfs -o size={room} small {disk}; cp -r {work.path} {disk}; ! {segment};"
        f"cp -r {disk}/work {tmp_path}/full;"
        f"mount -o remount,size=200m {disk}; {segment}; cp -r {disk}/work {tmp_path}/resumed"
    )
    assert (done.returncode, done.stderr.count("\n")) == (0, 1)
    assert done.stderr.startswith("Error: The disk is full")
    assert contents(tmp_path / "full" / "results") == contents(work.path / "results")
    assert tiles_in(tmp_path / "full")
    assert np.array_equal(situlab.open_section(tmp_path / "resumed")["assign"].labels(), wide[1])


def test_read_only_input_works(tissue, tmp_path):
    run = shlex.join([*SITULAB, "segment", "nuclei", str(tissue), "-w", str(tmp_path / "work")])
    done = with_own_mounts(
        f"mount --bind {tissue} {tissue}; mount -o remount,bind,ro {tissue}; {run}; touch {tissue}/x"
    )
    assert "Read-only file system" in done.stderr
    assert situlab.open_section(tmp_path / "work")["nuclei"].n_cells > 100


def test_rival_processes_on_one_new_workspace_all_keep_their_results(wide, tmp_path):
    with ExitStack() as stack:
        methods = ("assign", "assign", "bins", "expand")
        rivals = [
            stack.enter_context(running(*SITULAB, "segment", m, wide[0], "-w", tmp_path / "work")) for m in methods
        ]
        assert [rival.wait() for rival in rivals] == [0] * 4
    work = situlab.open_section(tmp_path / "work")
    assert sorted(work.segmentations) == ["assign", "bins", "expand", "vendor", "vendor-nuclei"]
    assert len(list((work.path / "results").iterdir())) == 5
    assert np.array_equal(work["assign"].labels(), wide[1])


def test_a_cluster_gives_the_same_labels_though_a_worker_is_killed(wide, tmp_path):
    from distributed import Client

    work, file = situlab.open_section(wide[0], tmp_path / "work"), tmp_path / "scheduler.json"
    dask, loopback = (
        [sys.executable, "-m", "dask"],
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    with ExitStack() as stack:
        stack.enter_context(running(*dask, "scheduler", *loopback, "--port", 0, "--scheduler-file", file))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        worker = [*dask, "worker", address, *loopback, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path]
        workers = [stack.enter_context(running(*worker)) for _ in range(2)]
        with Client(address) as client:
            client.wait_for_workers(2, timeout=120)
        run = stack.enter_context(running(*SITULAB, "run", work.path, "--scheduler", address))
        wait_until(lambda: tiles_in(work.path) or run.poll() is not None)
        workers[0].kill()
        assert "assign" not in work.segmentations
        assert run.wait(180) == 0
    assert np.array_equal(work["assign"].labels(), wide[1])
