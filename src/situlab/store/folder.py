"""Making a workspace's folder, and what in it is situlab's."""

import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from situlab.model.errors import SitulabError
from situlab.model.monitor import Monitor
from situlab.model.source import Source
from situlab.store.files import flush, locked, remove, write_text
from situlab.store.fingerprint import Fingerprint
from situlab.store.manifest import Manifest

MANIFEST = "workspace.json"
#: All else that situlab keeps in a workspace's folder. Any other file there is the user's.
OWN_ENTRIES = ("section", "results", "locks", "unfinished", "corrections", "imports", "view.json")


def is_workspace(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def _holds_other_files(path: Path) -> bool:
    """Whether a folder holds more than a workspace, or what an interrupted `create` leaves."""
    names = {entry.name for entry in path.iterdir() if not entry.name.startswith(".")}
    ours = {"locks", "section", "results"} if (path / "locks").is_dir() else set()
    return not is_workspace(path) and bool(names - ours)


def _fill(path: Path, source: Source, index: Callable[[Path], object]) -> None:
    folder = path / "section"
    remove(folder)
    folder.mkdir()
    try:
        with ThreadPoolExecutor(1) as thread:
            # A table may be edited in place. Images are too large to read whole.
            files = source.files().items()
            taken = thread.submit(lambda: {role: Fingerprint.of(f, whole=role == "transcripts") for role, f in files})
            index(folder)
        fingerprints = taken.result()
        flush(folder)
        (path / "results").mkdir(exist_ok=True)
        manifest = Manifest(id=uuid.uuid4().hex[:16], source=source, fingerprints=fingerprints)
        write_text(path / MANIFEST, manifest.model_dump_json(indent=1))
    except BaseException:
        remove(folder)
        raise


def create_folder(
    path: Path, source: Source, index: Callable[[Path], object], monitor: Monitor, *, again: bool
) -> None:
    """Write a new workspace, or on a failure leave none."""
    if not again and path.exists() and (not path.is_dir() or _holds_other_files(path)):
        raise SitulabError(f"{path} holds other files and is not a situlab workspace. Choose a new or empty folder.")
    existed = path.exists()
    (path / "locks").mkdir(parents=True, exist_ok=True)
    try:
        with locked(path / "locks" / "section", monitor):
            if not is_workspace(path):
                _fill(path, source, index)
    except BaseException:
        if not is_workspace(path) and not (path / "section").exists():
            remove(path / "locks" if existed else path)
        raise
