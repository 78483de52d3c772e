"""Running a method on a whole section, or previewing it on a box."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from situlab.engine.plan import Plan, fit_plan, segment_box
from situlab.engine.schedule import Compute
from situlab.engine.segmenting import write_segmentation
from situlab.engine.tiles import Tiling, sample_boxes
from situlab.model.errors import SitulabError
from situlab.model.geometry import BLOCK_UM, Box
from situlab.model.method import NO_PARENT, Mapper, Segmenter, TileMethod
from situlab.model.monitor import Monitor
from situlab.model.results import Origin
from situlab.model.section import Transcripts
from situlab.model.window import Patch
from situlab.pipeline.mapping import plan_map
from situlab.pipeline.registration import check_registration
from situlab.pipeline.vendor import VENDOR_NUCLEI
from situlab.segment.nuclei import Nuclei
from situlab.store.results import Regions
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

M = TypeVar("M", bound=TileMethod)

# Labels and confidences in the tiles and again in the result, and outlines.
_BYTES_PER_TRANSCRIPT = 18
_HEAVY_OVERLAP = 1.5


def _check_input(work: Workspace, method: TileMethod) -> None:
    if not method.reads_image:
        if not len(work.transcripts) and not method.files():
            raise SitulabError(f"`{method.name}` needs transcripts, and this section has none. Open it with its table.")
    elif not work.section.image:
        raise SitulabError(
            work.image_fault
            or f"`{method.name}` needs an image, and this section has none. Open it with one (--image)."
        )
    check_registration(work)


def _choose_parents(work: Workspace, method: TileMethod) -> dict[str, Segmentation | Nuclei]:
    """Each parent that a method has: a stored segmentation, or the nuclei that are still to be detected."""
    parents: dict[str, Segmentation | Nuclei] = {}
    for role in method.parent_roles():
        name = getattr(method, role)
        if name == NO_PARENT:
            continue
        stored = work.segmentations
        if name is not None:
            parents[role] = work.get(name, Segmentation)
        elif found := stored.get(VENDOR_NUCLEI) or stored.get(Nuclei.name):
            parents[role] = found
        elif work.source.image:
            parents[role] = Nuclei()
        else:
            raise SitulabError(
                f"`{method.name}` needs nuclei, and this section has neither the vendor's nor an image to find "
                f"them in. Open it with its image (--image), or run `assign` without nuclei (--nuclei {NO_PARENT})."
            )
        if isinstance(used := parents[role], Segmentation) and used.provenance.origin.excluded and not used.current:
            raise SitulabError(
                f"{used.name!r} was made with other regions excluded, and may lack cells. Run it again first."
            )
    return parents


def _regions_for(work: Workspace, method: TileMethod) -> Regions | None:
    """The regions that a method's fit is given, if it names some."""
    name = next((getattr(method, p.name) for p in method.parameters() if p.role == "regions"), None)
    return None if name is None else work.get(name, Regions)


def plan_method(work: Workspace, method: M, monitor: Monitor) -> Plan[M]:
    """Fit a method. Parents that are not stored will be computed just where they are needed."""
    _check_input(work, method)
    parents: dict[str, Segmentation | Plan[Any]] = {
        role: plan_method(work, parent, monitor) if isinstance(parent, TileMethod) else parent
        for role, parent in _choose_parents(work, method).items()
    }
    given = _regions_for(work, method)
    return fit_plan(work.section, method, parents, section_id=work.scope, monitor=monitor, given=given)


def fit_method(work: Workspace, method: TileMethod, *, monitor: Monitor | None = None) -> Any:
    """What a method learns from the section, such as the curves of `OptimalExpand`. Nothing is stored."""
    monitor = monitor or Monitor()
    return (plan_map(work, method, monitor) if isinstance(method, Mapper) else plan_method(work, method, monitor)).model


def run_method(
    work: Workspace,
    method: Segmenter,
    name: str | None = None,
    *,
    replace: bool = False,
    compute: Compute | None = None,
    monitor: Monitor | None = None,
) -> Segmentation:
    """Segment the whole section, and keep the result under `name`, by default the method's.

    If the workspace has that very result already, it is returned. If an earlier try was stopped, its finished
    tiles are reused. A different result of that name is refused, unless `replace`.
    """
    compute, monitor = compute or Compute(), monitor or Monitor()
    name = method.name if name is None else name
    _check_input(work, method)
    parents = {}
    for role, parent in _choose_parents(work, method).items():
        if isinstance(parent, TileMethod):
            work.check_name(name, Origin(method=method.name), replace=replace)
            parent = run_method(work, parent, compute=compute, monitor=monitor)
        parents[role] = parent
    given = _regions_for(work, method)
    origin = Origin(
        method=method.name,
        parameters=method.model_dump(mode="json", exclude=set(method.parent_roles())),
        parents={role: parent.id for role, parent in parents.items()},
        files=(*method.file_stamps(), *([given.digest] if given else [])),
    )

    def build(folder: Path, scratch: Path) -> dict[str, Any]:
        plan = fit_plan(work.section, method, parents, section_id=work.scope, monitor=monitor, given=given)
        return write_segmentation(plan, folder, scratch, compute=compute, monitor=monitor)

    return work.produce(Segmentation, name, origin, build=build, replace=replace, monitor=monitor)


@dataclass(frozen=True)
class Preview:
    """What a full run would give within `box`: `patch.labels` goes row for row with `transcripts`."""

    box: Box
    transcripts: Transcripts
    patch: Patch

    @property
    def assigned_fraction(self) -> float:
        return float((self.patch.labels > 0).sum() / max(len(self.transcripts), 1))


def preview_method(work: Workspace, method: Segmenter, box: Box, *, monitor: Monitor | None = None) -> Preview:
    """Try a method on a box, given in µm. Nothing is stored."""
    monitor = monitor or Monitor()
    plan = plan_method(work, method, monitor)
    monitor.update("Previewing")
    return Preview(box, *segment_box(plan, box, monitor))


@dataclass(frozen=True)
class Cost:
    """A rough forecast for a run."""

    seconds: float
    disk_bytes: int

    def __str__(self) -> str:
        if self.seconds < 90:
            duration = f"{max(self.seconds, 1):.0f} s"
        else:
            duration = f"{self.seconds / 60:.0f} min" if self.seconds < 5400 else f"{self.seconds / 3600:.1f} h"
        size = self.disk_bytes / 1e6
        return (
            f"about {duration} and "
            + (f"{max(size, 1):.0f} MB" if size < 1000 else f"{size / 1000:.1f} GB")
            + " of disk"
        )


def estimate_cost(
    work: Workspace, method: Segmenter, *, compute: Compute | None = None, monitor: Monitor | None = None
) -> Cost:
    """Forecast a run's time on this machine and its disk space, by timing a few sample blocks."""
    compute, monitor = compute or Compute(), monitor or Monitor()
    plan = plan_method(work, method, monitor)
    margin = method.margin_um(plan.model)
    # Blocks are sampled by their number of transcripts, so these are like most of the work. The first
    # are passed over, since the fit has left their pixels in the cache.
    boxes = sample_boxes(work.section)[:20][-3:]
    side = (compute.tiling or Tiling.choose(work.section)).side * BLOCK_UM
    if method.reads_image:
        # A block would pay for decoding far more of the image than it uses, so one box of a tile's size is timed.
        boxes = [boxes[0].pad((margin if method.heavy else side / 2) - BLOCK_UM / 2)]
    rates = []
    for box in boxes:
        monitor.update("Estimating the time")
        start = time.perf_counter()
        segment_box(plan, box, monitor)
        amount = (
            box.pad(margin).clip(work.section.bounds).area
            if method.reads_image
            else len(work.transcripts.read(box.pad(margin)))
        )
        rates.append((time.perf_counter() - start) / max(amount, 1))
    total = work.section.image.grid.box.area if method.reads_image and work.section.image else len(work.transcripts)
    # A heavy method runs one tile at a time, in overlapping pieces.
    speed = 1 / _HEAVY_OVERLAP if method.heavy else compute.n_threads
    seconds = sorted(rates)[len(rates) // 2] * total * (1 + 2 * margin / side) ** 2 / speed
    return Cost(seconds, len(work.transcripts) * _BYTES_PER_TRANSCRIPT)


def is_long_run(work: Workspace, method: Segmenter) -> bool:
    """Whether a run is large enough for a forecast to be worth its second or two."""
    return method.heavy or len(method.blocks(work.section, None)) > 200 or len(work.transcripts) > 3_000_000
