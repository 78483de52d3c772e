"""Opening a section, which makes its workspace the first time."""

import hashlib
import os
from pathlib import Path
from typing import Any, Literal

import platformdirs

from situlab.engine.schedule import Compute
from situlab.model.errors import SitulabError
from situlab.model.monitor import Monitor
from situlab.model.section import Image
from situlab.model.source import OpenOptions, Source
from situlab.pipeline.demo import DEMO, demo_reference, write_demo
from situlab.pipeline.given_cells import import_cells
from situlab.pipeline.vendor import import_vendor
from situlab.readers.detect import describe
from situlab.readers.table import read_transcripts
from situlab.store.files import remove
from situlab.store.indexing import build_index
from situlab.store.tally import Census, Tally
from situlab.store.tiff import open_image
from situlab.store.workspace import Manifest, Workspace, is_workspace


def home_folder() -> Path:
    """Where the demo is kept, and the workspaces for which no place was named."""
    return Path(os.environ.get("SITULAB_HOME") or platformdirs.user_data_dir("situlab", appauthor=False))


def default_workspace(source: Source) -> Path:
    """The same folder whenever the same files are opened in the same way."""
    facts = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in source.files().values()]
    digest = hashlib.sha256(repr((facts, _geometry(source))).encode()).hexdigest()
    return home_folder() / "workspaces" / f"{source.name[:60]}-{digest[:8]}"


def _geometry(source: Source) -> tuple:
    if "counts" in source.vendor:
        return source.options.pixel_size_um, source.options.units, source.options.sample_key
    return source.image.pixel_um if source.image else None, source.table.um_per_unit if source.table else None


def find_source(data: str | Path, options: OpenOptions, workspace: Path | None = None) -> Source:
    """Describe the input, reading only headers. What a workspace was once told need not be said again."""
    if data == DEMO:
        return describe(write_demo(home_folder()), options)
    if workspace and is_workspace(workspace):
        earlier = Workspace(workspace).source.options
        options = earlier.model_copy(update=options.model_dump(exclude_none=True))
    return describe(Path(data), options)


def find_image(data: str | Path, options: OpenOptions, workspace: Path | None = None) -> Image | None:
    """A section's image, which can be shown before its transcripts are indexed."""
    if data != DEMO and is_workspace(Path(data)):
        work = Workspace(Path(data).resolve())
        return work.section.image if work.source.image else None
    files = find_source(data, options, workspace).image
    return open_image(files) if files else None


def _attach(work: Workspace, source: Source) -> Workspace:
    """Check that `source` is the workspace's own input, and follow it if it has moved."""
    old, files, fingerprints = work.source, source.files(), work.manifest.fingerprints
    for role in sorted(files.keys() | fingerprints.keys()):
        if role not in files or role not in fingerprints or not fingerprints[role].matches(files[role]):
            raise SitulabError(
                f"The workspace {work.path} was made from other data: the {role} file of {source.path} has changed, "
                f"or is not that of {old.path}. Choose a new workspace."
            )
    if _geometry(source) != _geometry(old):
        raise SitulabError(
            f"The workspace {work.path} was made with another pixel size, unit or sample key. Choose a new workspace."
        )
    dated = {
        role: fingerprint.model_copy(update={"modified_ns": files[role].stat().st_mtime_ns})
        for role, fingerprint in fingerprints.items()
    }
    if files == old.files() and dated == fingerprints:
        return work

    def change(_: Manifest) -> dict[str, Any]:
        return {"source": source, "fingerprints": dated}

    work.amend(change)
    return Workspace(work.path)


def create_workspace(source: Source, path: Path, monitor: Monitor) -> Workspace:
    """Index a section's transcripts into a new workspace."""

    def index(folder: Path) -> None:
        batches = read_transcripts(source.table, monitor) if source.table else None
        build_index(batches, folder, image_box=source.image.grid.box if source.image else None, monitor=monitor)

    # Another process may have got there first, with other data.
    return _attach(Workspace.create(path, source, index=index, monitor=monitor), source)


def _import_given(work: Workspace, compute: Compute, monitor: Monitor) -> None:
    import_cells(work, monitor)
    import_vendor(work, compute=compute, monitor=monitor)


def _create(source: Source, path: Path, compute: Compute, monitor: Monitor) -> Workspace:
    existed = path.exists()
    work = create_workspace(source, path, monitor)
    try:
        _import_given(work, compute, monitor)
    except SitulabError:
        # A damaged vendor file will be copied again, and the workspace would then refuse it as changed.
        made = [cells for cells in work.segmentations.values() if cells.provenance.origin.method != "vendor"]
        if not monitor.cancelled and not compute.scheduler and not made:
            for entry in list(path.iterdir()) if existed else [path]:
                if not entry.name.startswith("."):
                    remove(entry)
        raise
    return work


def open_section(
    data: str | Path,
    workspace: str | Path | None = None,
    *,
    image: str | Path | None = None,
    pixel_size_um: float | None = None,
    units: Literal["um", "px"] | None = None,
    sample_key: str | None = None,
    compute: Compute | None = None,
    monitor: Monitor | None = None,
) -> Workspace:
    """Open a section, and return its workspace. The input is never written to.

    Parameters
    ----------
    data
        A Xenium output folder, a folder with one transcript table and at most one image, a table,
        a workspace, or "demo". An h5ad file, or Xenium's matrix and cell table alone, give the segmentation `cells`.
    workspace
        The folder for the index and the results; by default one under `home_folder()`. If it exists and
        its input has moved, it is pointed at `data`.
    image, pixel_size_um, units
        What the files do not say: the TIFF that goes with a table, the side of its pixels, and the unit of
        the table's coordinates. `MissingAnswer` is raised if one is needed.
    sample_key
        The column that tells an h5ad file's samples apart, or "none". By default those with a usual name.
    """
    compute, monitor = compute or Compute(), monitor or Monitor()
    options = OpenOptions.model_validate(
        {"image": image, "pixel_size_um": pixel_size_um, "units": units, "sample_key": sample_key}
    )
    path = Path(workspace).resolve() if workspace else None
    if data != DEMO and is_workspace(Path(data)):
        work = Workspace(Path(data).resolve())
        if path not in (None, work.path) or options != OpenOptions():
            raise SitulabError(
                f"{data} is a workspace already, so it takes no other workspace, image, pixel size or units. "
                "Name the data itself to change those."
            )
    else:
        source = find_source(data, options, path)
        path = path or default_workspace(source)
        work = _attach(Workspace(path), source) if is_workspace(path) else _create(source, path, compute, monitor)
    if not work.input_faults:
        _import_given(work, compute, monitor)
    if data == DEMO and not work.manifest.reference:
        work.amend(lambda _: {"reference": demo_reference(work.source.path)})
    return work


def take_census(source: Source, monitor: Monitor) -> Census:
    """Count a section's transcripts without writing anything."""
    if not source.table:
        return Census()
    tally = Tally(source.image.grid.box if source.image else None)
    for batch in read_transcripts(source.table, monitor):
        tally.add(batch)
    return tally.census()


def summarise(source: Source, census: Census) -> dict[str, Any]:
    """What was read and dropped, as plain values."""
    return {
        "name": source.name,
        "format": source.format,
        "path": str(source.path),
        "n_rows": census.n_rows,
        "n_transcripts": census.n_transcripts,
        "n_genes": len(census.genes),
        "dropped": census.dropped,
        "has_z": census.has_z,
        "bounds_um": census.bounds._asdict() if census.bounds else None,
        "pixel_size_um": source.pixel_size_um,
        "pixel_size_from": source.pixel_size_from,
        "image_shape": list(source.image.shape) if source.image else None,
        "channels": [channel.name for channel in source.image.channels] if source.image else [],
        "notes": source.notes,
    }


def summary_lines(source: Source, census: Census) -> list[str]:
    """The same for a person to read."""
    reasons = {
        "control": "control probes",
        "low_quality": "under qv 20",
        "no_position": "with no position",
        "no_gene": "with no gene",
    }
    lines = []
    if box := census.bounds:
        lines.append(f"{census.n_transcripts:,} transcripts of {len(census.genes):,} genes")
        lines.append(f"{box.width:,.0f} × {box.height:,.0f} µm, {'with' if census.has_z else 'without'} z")
        apart = [f"{census.dropped[key]:,} {words}" for key, words in reasons.items() if census.dropped[key]]
        lines.append(f"Kept apart: {', '.join(apart) or 'nothing'}")
    if image := source.image:
        names = ", ".join(channel.name for channel in image.channels)
        lines.append(f"Image: {image.shape[1]:,} × {image.shape[0]:,} pixels; {names}")
    if source.pixel_size_um:
        lines.append(f"Pixel size: {source.pixel_size_um:g} µm, given by {source.pixel_size_from}")
    return lines + source.notes
