"""A method bound to a section and its parents. Previews, fits and tiles all get their windows here."""

import threading
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

from situlab.engine.tiles import sample_boxes
from situlab.model.geometry import Box
from situlab.model.method import Method, Segmenter
from situlab.model.monitor import Monitor
from situlab.model.section import Section, Transcripts
from situlab.model.window import Patch, Window
from situlab.store.segmentation import Segmentation

M = TypeVar("M", bound=Method)

_fits: LRUCache = LRUCache(32)
_fits_lock = threading.Lock()


@dataclass(frozen=True)
class Plan(Generic[M]):
    """A fitted method. A parent is a stored segmentation, or a plan that is computed just where needed.

    `id` is equal for plans that give equal results.
    """

    section: Section
    method: M
    parents: Mapping[str, "Segmentation | Plan[Segmenter]"]
    model: Any
    id: Hashable

    def window(self, core: Box, monitor: Monitor) -> Window:
        box = core.pad(self.method.margin_um(self.model))
        transcripts = self.section.transcripts.read(box)
        parents = {
            name: segment_box(parent, box, monitor)[1] if isinstance(parent, Plan) else parent.patch(box, transcripts)
            for name, parent in self.parents.items()
        }
        return Window(self.section, core, box, transcripts, parents, monitor.check)


def segment_box(plan: Plan[Segmenter], box: Box, monitor: Monitor) -> tuple[Transcripts, Patch]:
    """The transcripts within `box` and the cells that reach into it, computed with the method's margin."""
    window = plan.window(box, monitor)
    points = window.transcripts
    patch = plan.method.apply(window, plan.model).crop(box, points)
    return points.take(box.contains(points.x, points.y)), patch


def fit_plan(
    section: Section,
    method: M,
    parents: Mapping[str, Segmentation | Plan[Segmenter]],
    *,
    section_id: str,
    monitor: Monitor,
) -> Plan[M]:
    """Fit a method on sample windows, or reuse a fit that agrees in all that it depends on."""
    context = (
        section_id,
        method.name,
        method.file_stamps(),
        tuple((name, parent.id) for name, parent in parents.items()),
    )
    unfitted = Plan(section, method, parents, None, (context, method))

    def windows() -> Iterator[Window]:
        for box in sample_boxes(section):
            monitor.update(f"Fitting {method.name}")
            yield unfitted.window(box, monitor)

    key = (context, tuple(getattr(method, name) for name in method.fit_uses))
    with _fits_lock:
        fitted = _fits.get(key)
    if fitted is None:
        fitted = (method.fit(windows()),)
        with _fits_lock:
            _fits[key] = fitted
    return replace(unfitted, model=fitted[0])
