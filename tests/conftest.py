import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import missing
from hypothesis import settings

# numba's fallback layer aborts the process if two threads run parallel kernels, so it is the one to test on.
os.environ["NUMBA_THREADING_LAYER"] = "workqueue"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Give Qt a display: the user's, a new Xvfb, or else one that cannot draw napari's canvas."""
    if sys.platform != "linux" or os.environ.get("DISPLAY"):
        return
    if not shutil.which("Xvfb"):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
        return
    # The shell ends the server when its input closes, which is after this process and its Qt have gone.
    script = "exec 3<&0; (Xvfb -displayfd 1 -screen 0 1600x1000x24 -noreset -nolisten tcp & read _ <&3; kill $!) &"
    lifeline, _never_closed = os.pipe()
    with subprocess.Popen(
        script, shell=True, stdin=lifeline, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as shell:
        os.environ |= {"DISPLAY": f":{int(shell.stdout.readline())}", "QT_QPA_PLATFORM": "xcb"}


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    os.environ["SITULAB_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def shared():
    """The folder of test data that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        missing("the test data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def tissue(tmp_path_factory):
    """A simulated section of several tiles, as a plain folder with its reference and truth."""
    import situlab

    folder = tmp_path_factory.mktemp("data") / "tissue"
    situlab.write_simulation(folder, seed=3, size_um=(400, 300))
    return folder


@pytest.fixture(scope="session")
def finished(tissue, tmp_path_factory):
    """A workspace of `tissue`, assigned and scored. Tests that write use `work`."""
    import situlab

    work = situlab.open_section(tissue, tmp_path_factory.mktemp("finished"))
    situlab.run_recipe(work, reference=tissue / "reference.h5ad", label_key="cell_type")
    return work


@pytest.fixture
def work(finished, tmp_path):
    import situlab

    return situlab.open_section(shutil.copytree(finished.path, tmp_path / "work"))
