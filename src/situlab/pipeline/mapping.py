"""Running a map method."""

from pathlib import Path
from typing import Any

from situlab.engine.mapping import write_map
from situlab.engine.plan import Plan, fit_plan
from situlab.engine.schedule import Compute
from situlab.model.errors import SitulabError
from situlab.model.method import Mapper
from situlab.model.monitor import Monitor
from situlab.model.results import Origin
from situlab.pipeline.assessing import assess, assessment_of, derive, typing_of
from situlab.pipeline.judging import standards_of
from situlab.quality.purity_map import PurityMap
from situlab.store.maps import Map
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace


def segmentation_named(work: Workspace, name: str | None) -> Segmentation:
    """The segmentation of that name, or else the newest, which is the vendor's cells if no other has been made."""
    if name is not None:
        return work.get(name, Segmentation)
    stored = list(work.segmentations.values())
    if not stored:
        raise SitulabError("The workspace has no segmentation. Segment it first.")
    return next((cells for cells in reversed(stored) if cells.provenance.origin.method != "vendor"), stored[0])


def run_map(
    work: Workspace,
    method: Mapper,
    name: str | None = None,
    *,
    replace: bool = False,
    compute: Compute | None = None,
    monitor: Monitor | None = None,
) -> Map:
    """Map the whole section, and keep the result.

    By default it is named after its segmentations and its method, such as assign-purity, and takes the place of
    the last such map. Under a `name` of your own, it replaces another result only if `replace`.
    """
    compute, monitor = compute or Compute(), monitor or Monitor()
    if not len(work.transcripts):
        raise SitulabError(f"`{method.name}` needs transcripts, and this section has none. Open it with its table.")
    parents = {role: segmentation_named(work, getattr(method, role)) for role in method.parent_roles()}
    ids, typing = {role: cells.id for role, cells in parents.items()}, None
    if isinstance(method, PurityMap):
        assessment = assessment_of(work, parents["cells"]) or assess(parents["cells"], standards_of(work, monitor))
        ids["types"], typing = assessment.id, typing_of(assessment)
        if not typing:
            raise SitulabError(
                "Purity cannot be evaluated: there is no reference, and no nuclei that show distinct cell types. "
                "Score the workspace with a reference, or detect nuclei first."
            )

    def build(folder: Path, scratch: Path) -> dict[str, Any]:
        plan: Plan[Mapper] = fit_plan(work.section, method, parents, section_id=work.id, monitor=monitor)
        plan = Plan(plan.section, method, parents, typing, plan.id) if typing else plan
        return write_map(plan, folder, scratch, compute=compute, monitor=monitor)

    origin = Origin(method=method.name, parameters=method.model_dump(exclude=set(parents)), parents=ids)
    if name is not None:
        return work.produce(Map, name, origin, build=build, replace=replace, monitor=monitor)
    usual = "-".join([*(cells.name[: 80 // len(parents)] for cells in parents.values()), method.name])
    return derive(work, Map, usual, origin, build=build, monitor=monitor)


def stored_map(work: Workspace, method: str, cells: Segmentation | None) -> Map | None:
    """The newest map by a method: of these cells, or of the section itself."""
    for found in reversed(work.results(Map).values()):
        origin = found.provenance.origin
        if origin.method == method and origin.parents.get("cells") in (None, cells and cells.id):
            return found
    return None
