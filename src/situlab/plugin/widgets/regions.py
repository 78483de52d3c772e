"""The page on which regions are drawn, imported and named."""

from collections.abc import Callable
from pathlib import Path

from napari.layers import Shapes
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QListWidget, QListWidgetItem

from situlab.model.errors import MissingAnswer
from situlab.model.monitor import Monitor
from situlab.numerics.palette import class_colours
from situlab.pipeline.regions import add_regions, import_regions
from situlab.plugin import layers
from situlab.plugin.frame import UNITS, shape_outlines
from situlab.plugin.widgets.panel import TIGHT_ROWS, Choice, Page, Panel, button, form, row, swatch, text_label, tip
from situlab.store.results import Regions
from situlab.store.workspace import Workspace

_EMPTY = "Draw regions, or import Xenium Explorer's selections or QuPath's annotations."
_DRAWING = "Click around each region, and double-click to close it. Then press Keep."


class RegionsPage(Page):
    def __init__(self, panel: Panel) -> None:
        super().__init__(panel)
        self.shown, self.units = Choice(), Choice([("as the file says", None), ("µm", "um"), ("pixels", "px")])
        self.shown.setToolTip(tip("The regions that show."))
        self.units.setToolTip(tip("The unit of an imported file's coordinates."))
        self._asking = form({"File's unit": self.units})
        self._asking.hide()
        self.hint, self.names = text_label(_EMPTY), QListWidget(styleSheet=TIGHT_ROWS, minimumHeight=70)
        self.draw_button = button("Draw", self._draw, "Add a shapes layer to draw regions in.")
        self.keep_button = button("Keep", self._keep_drawn, "Keep the shapes of the selected layer as regions.")
        self.import_button = button("Import…", self._pick, "Xenium Explorer's selections, or QuPath's annotations.")
        makers = row(self.draw_button, self.keep_button, self.import_button)
        self.stack(makers, self._asking, form({"Show": self.shown}), self.hint, self.names)
        self.shown.activated.connect(lambda: self.session.show_regions(self.shown.currentData()))
        self.names.itemChanged.connect(self._rename)
        self.runner.failed.connect(self._on_failure)
        self.session.regions_changed.connect(self._on_regions)

    def _on_failure(self, _message: str, error: Exception) -> None:
        self._asking.setVisible(isinstance(error, MissingAnswer) and error.option == "units")
        self._on_regions()

    def _on_regions(self) -> None:
        work, regions = self.session.work, self.session.regions
        self.shown.offer([("no regions", None), *((name, name) for name in (work.results(Regions) if work else ()))])
        self.shown.choose(regions and regions.name)
        self.hint.setText("Double-click a region to rename it. Regions of one name are one." if regions else _EMPTY)
        self.names.blockSignals(True)
        self.names.clear()
        for name, colour in zip(regions.classes, class_colours(regions), strict=True) if regions else ():
            self.names.addItem(item := QListWidgetItem(swatch(colour), name))
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
        self.names.blockSignals(False)
        self.names.setVisible(bool(regions))

    def _make(self, job: Callable[[Workspace, Monitor], Regions], then: Callable[[], object] = lambda: None) -> None:
        def finish(regions: Regions) -> None:
            then()
            self.session.regions = regions
            self.session.update_results()

        if work := self.session.work:
            self.runner.start(lambda monitor: job(work, monitor), finish)

    def _rename(self, item: QListWidgetItem) -> None:
        def rename(work: Workspace, _: Monitor) -> Regions:
            work.rename_classes(name, names)
            return work.get(name, Regions)

        if regions := self.session.regions:
            name, names = regions.name, {regions.classes[self.names.row(item)]: item.text()}
            self._make(rename)

    def _draw(self) -> None:
        viewer = self.session.viewer
        if not (drawing := layers.ours(viewer, "drawing")):
            style = {"name": "drawing", "ndim": 2, "face_color": "#ffffff20", "edge_color": "yellow", "units": UNITS}
            style |= {"edge_width": 2 / viewer.scene.camera.zoom}
            drawing = [layers.add(viewer, layers.LayerData(None, style | layers.tag("drawing"), "shapes"))]
        viewer.layers.selection.active = drawing[0]
        drawing[0].editable, drawing[0].mode = True, "add_polygon"
        self.hint.setText(_DRAWING)

    def _keep_drawn(self) -> None:
        active = self.session.viewer.layers.selection.active
        drawn = [active] if isinstance(active, Shapes) and layers.KEY not in active.metadata else []
        rings = [
            ring for layer in drawn or layers.ours(self.session.viewer, "drawing") for ring in shape_outlines(layer)
        ]
        if not rings:
            self.status.say("There is nothing to keep. Press Draw, or select a shapes layer of your own.", problem=True)
            return
        shapes = {f"region {number}": ring for number, ring in enumerate(rings, 1)}
        self._make(
            lambda work, _: add_regions(work, work.free_name("drawn"), shapes), lambda: self.session.remove("drawing")
        )

    def _pick(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Import regions", filter="Regions (*.csv *.geojson *.json)")[0]:
            self.import_file(Path(path))

    def import_file(self, path: Path) -> None:
        units = self.units.currentData()
        self._make(
            lambda work, _: import_regions(work, path, work.free_name("imported"), units=units), self._asking.hide
        )
