"""The Segment widget: try a method on the view, then run it on everything."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Labels
from pydantic import ValidationError
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLineEdit

from situlab.model.errors import SitulabError, explain
from situlab.model.geometry import Box, Grid
from situlab.model.method import Segmenter
from situlab.model.monitor import Monitor
from situlab.numerics.raster import fill_outlines
from situlab.pipeline.importing import Import, import_labels
from situlab.pipeline.recipe import recipe_for
from situlab.pipeline.registry import SEGMENTERS
from situlab.pipeline.running import (
    Preview,
    estimate_cost,
    fit_method,
    is_long_run,
    preview_method,
    run_method,
)
from situlab.plugin import layers
from situlab.plugin.frame import placement, view_box
from situlab.plugin.widgets.panel import (
    Choice,
    Status,
    WorkPanel,
    button,
    form,
    heading,
    row,
    text_label,
    tip,
)
from situlab.plugin.widgets.parameters import ParameterForm
from situlab.plugin.writer import layer_image
from situlab.segment.expand import Expand
from situlab.segment.optimal import OptimalExpand
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

_LARGEST_PREVIEW_UM2 = 400.0**2
_PREVIEW_PIXEL_UM = 0.25


def _preview_box(view: Box, bounds: Box) -> tuple[Box, bool]:
    """The view, or as much of its middle as can be previewed quickly; and whether that is all of it."""
    box = view.clip(bounds)
    if box.area <= _LARGEST_PREVIEW_UM2:
        return box, True
    x, y, shrink = (
        (box.x0 + box.x1) / 2,
        (box.y0 + box.y1) / 2,
        math.sqrt(_LARGEST_PREVIEW_UM2 / box.area) / 2,
    )
    return Box(x - box.width * shrink, y - box.height * shrink, x + box.width * shrink, y + box.height * shrink), False


class SegmentWidget(WorkPanel):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.method = Choice((kind.title, name) for name, kind in SEGMENTERS.items())
        self.forms = {name: ParameterForm(kind) for name, kind in SEGMENTERS.items()}
        self.live = QCheckBox(
            "Preview on the view", toolTip=tip("Follows the view and the settings. Nothing is stored.")
        )
        self.previewer = self.new_runner()
        self.preview_status = Status(self.previewer)
        self.preview: Preview | None = None
        self.name = QLineEdit(toolTip=tip("The name that the result is kept under."))
        self.run_button = button("Run on whole section", self.run)
        self.curves_button = button("Show the curves…", self.show_curves, "Plot how far each type's transcripts reach.")
        self.layer_button = button(
            "Import the selected layer", self.import_layer, "Import the labels layer that is selected."
        )
        self.forecaster = self.new_runner()
        self.forecast = text_label()
        recipe = button("Save recipe…", self._pick_recipe, "Save these settings for `situlab run --recipe`.")
        self.stack(
            form({"Method": self.method}),
            *self.forms.values(),
            self.curves_button,
            self.layer_button,
            heading("Try"),
            self.live,
            self.preview_status,
        )
        self.stack(
            heading("Run"),
            form({"Name": self.name}),
            self.forecast,
            row(self.run_button, recipe),
            self.status,
        )

        self._hidden: str | None = None
        self._pause = QTimer(self, singleShot=True, interval=150)
        self._pause.timeout.connect(self._update_preview)
        for parameters in self.forms.values():
            parameters.changed.connect(self._pause.start)
        self.method.currentIndexChanged.connect(self._on_method)
        self.forecaster.failed.connect(self._on_no_forecast)
        self.live.toggled.connect(self._on_live)
        self.runner.busy_changed.connect(self.run_button.setDisabled)
        self.session.view_settled.connect(self._update_preview)
        self.session.results_changed.connect(self._on_results)
        self.on_opened()

    def current_method(self) -> Segmenter | None:
        """The method as the form has it, or None after saying what is wrong with it."""
        try:
            return self.forms[self.method.currentData()].method()
        except ValidationError as error:
            self.status.say(explain(error) or "", problem=True)
            return None

    def on_opened(self) -> None:
        super().on_opened()
        self._hidden = None
        self.live.setChecked(False)
        self._on_results()
        self._on_method()

    def _on_results(self) -> None:
        if work := self.session.work:
            for parameters in self.forms.values():
                parameters.offer(work)
            self.name.setPlaceholderText(work.free_name(self.method.currentData()))

    def _on_method(self) -> None:
        for name, parameters in self.forms.items():
            parameters.setVisible(name == self.method.currentData())
        self.curves_button.setVisible(self.method.currentData() == OptimalExpand.name)
        self.layer_button.setVisible(self.method.currentData() == Import.name)
        self._on_results()
        self._pause.start()
        self._update_forecast()

    def showEvent(self, event: object) -> None:
        self._update_forecast()

    def _update_forecast(self) -> None:
        self.forecaster.discard()
        self.forecast.hide()
        work = self.session.work
        if self.isVisible() and work and (method := self.current_method()) and is_long_run(work, method):
            self.forecast.setText("Estimating the time…")
            self.forecast.show()
            self.forecaster.start(
                lambda monitor: estimate_cost(work, method, monitor=monitor),
                lambda cost: self.forecast.setText(f"The whole section will take {cost}."),
            )

    def _on_no_forecast(self, message: str, _error: Exception) -> None:
        self.forecast.setText(message)

    def _on_live(self, live: bool) -> None:
        if live:
            self._hidden = self.session.shown.name if self.session.shown else None
            self.session.show_cells(None)
            self._update_preview()
            return
        self.previewer.discard()
        self.preview = None
        self.preview_status.say("")
        self.session.remove("preview")
        if not self.session.shown:
            self.session.show_cells(self._hidden)

    def _update_preview(self) -> None:
        work = self.session.work
        if not work or not self.live.isChecked() or not (method := self.current_method()):
            return
        box, whole = _preview_box(view_box(self.session.viewer), work.section.bounds)
        if not box.area:
            self.previewer.discard()
            self.preview_status.say("The section is out of view.")
            return
        start = time.perf_counter()

        def compute(monitor: Monitor) -> tuple[Preview, np.ndarray]:
            preview = preview_method(work, method, box, monitor=monitor)
            # Numbering by key keeps each cell's colour while the settings change.
            numbers = np.append(0, preview.patch.keys % 999_983 + 1).astype(np.uint32)
            return preview, numbers[fill_outlines(preview.patch.outlines, grid)]

        def show(result: tuple[Preview, np.ndarray]) -> None:
            self.preview, raster = result
            self._show_raster(raster, grid)
            where = "in view" if whole else f"in the middle {box.width:.0f} × {box.height:.0f} µm"
            self.preview_status.say(
                f"{self.preview.patch.n_cells:,} cells {where}, with {self.preview.assigned_fraction:.0%} of the "
                f"transcripts ({time.perf_counter() - start:.1f} s)."
            )

        grid = Grid.covering(box, _PREVIEW_PIXEL_UM)
        self.previewer.start(compute, show)

    def _show_raster(self, raster: np.ndarray, grid: Grid) -> None:
        viewer = self.session.viewer
        if shown := layers.ours(viewer, "preview"):
            shown[0].translate, shown[0].data, shown[0].editable = placement(grid)["translate"], raster, False
        else:
            settings = placement(grid) | layers.tag("preview") | {"name": "preview"} | layers.outline_style()
            layers.add(viewer, layers.LayerData(raster, settings, "labels")).contour = 1

    def _chosen_name(self, work: Workspace) -> str:
        return self.name.text().strip() or work.free_name(self.method.currentData())

    def run(self) -> None:
        if (work := self.session.work) and (method := self.current_method()):
            name = self._chosen_name(work)
            self._keep(lambda monitor: run_method(work, method, name, monitor=monitor))

    def import_layer(self) -> None:
        work, layer = self.session.work, self.session.viewer.layers.selection.active
        if not work or not isinstance(layer, Labels):
            self.status.say("Select a labels layer in the layer list first.", problem=True)
            return
        name = self.name.text().strip() or work.free_name(layer.name.strip()[:90])
        data, attributes, _ = layer.as_layer_data_tuple()
        self._keep(lambda monitor: import_labels(work, layer_image(data, attributes), name, monitor=monitor))

    def show_curves(self) -> None:
        from situlab.plugin.widgets.curves import CurvesDialog

        def show(expansions: Any) -> None:
            self.curves = CurvesDialog(expansions, self)
            self.curves.chosen.connect(self._apply_distance)
            self.curves.show()

        if (work := self.session.work) and (method := self.current_method()):
            self.runner.start(lambda monitor: fit_method(work, method, monitor=monitor), show)

    def _apply_distance(self, distance_um: float | None) -> None:
        if distance_um is not None:
            fields = self.forms[Expand.name].fields
            fields["nuclei"].choose(self.forms[OptimalExpand.name].fields["nuclei"].currentData())
            fields["distance_um"].setValue(distance_um)
        self.method.choose(OptimalExpand.name if distance_um is None else Expand.name)
        self.run()

    def _keep(self, job: Callable[[Monitor], Segmentation]) -> None:
        def finish(cells: Segmentation) -> None:
            self._hidden = None
            self.live.setChecked(False)
            self.name.clear()
            self.session.update_results(cells.name)
            self.status.say(
                f"Kept as “{cells.name}”: {cells.n_cells:,} cells with {cells.assigned_fraction:.0%} of the "
                "transcripts. Compare it in Quality.\n" + "\n".join(cells.report)
            )

        self.runner.start(job, finish)

    def _pick_recipe(self) -> None:
        if path := QFileDialog.getSaveFileName(self, "Save the recipe", "recipe.toml", "Recipes (*.toml)")[0]:
            self.save_recipe(path)

    def save_recipe(self, path: str) -> None:
        if (work := self.session.work) and (method := self.current_method()):
            try:
                recipe_for(work, self.name.text().strip() or method.name, method).save(path)
            except (SitulabError, OSError) as error:
                self.status.say(explain(error) or "", problem=True)
            else:
                self.status.say(f"Saved. Repeat it with: situlab run DATA -w WORK --recipe {path}")
