"""The page that brings regions in, and shows them."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QListWidget

from situlab.model.errors import MissingAnswer
from situlab.pipeline.regions import import_regions
from situlab.plugin import layers
from situlab.plugin.widgets.panel import TIGHT_ROWS, Choice, Page, Panel, button, form, tip
from situlab.store.results import Regions


class RegionsPage(Page):
    def __init__(self, panel: Panel) -> None:
        super().__init__(panel)
        self.shown, self.units = Choice(), Choice([("as the file says", None), ("µm", "um"), ("pixels", "px")])
        self.shown.setToolTip(tip("The regions that show."))
        self.units.setToolTip(tip("The unit of an imported file's coordinates."))
        self._asking = form({"File's unit": self.units})
        self._asking.hide()
        self.names = QListWidget(styleSheet=TIGHT_ROWS)
        self.import_button = button("Import…", self._pick, "Xenium Explorer's selections, or QuPath's annotations.")
        self.stack(self.import_button, self._asking, form({"Show": self.shown}), self.names)
        self.shown.activated.connect(self._draw)
        self.runner.failed.connect(self._on_failure)
        self.session.results_changed.connect(self._on_results)

    def _on_failure(self, _message: str, error: Exception) -> None:
        self._asking.setVisible(isinstance(error, MissingAnswer) and error.option == "units")

    def _on_results(self) -> None:
        work = self.session.work
        self.shown.offer([("no regions", None), *((name, name) for name in (work.results(Regions) if work else ()))])
        self._draw()

    def _draw(self) -> None:
        self.session.remove("named regions")
        self.names.clear()
        if (work := self.session.work) and (name := self.shown.currentData()):
            layers.add(self.session.viewer, layers.regions_layer(regions := work.get(name, Regions)))
            self.names.addItems(list(regions.parts))

    def _pick(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Import regions", filter="Regions (*.csv *.geojson *.json)")[0]:
            self.import_file(Path(path))

    def import_file(self, path: Path) -> None:
        def finish(regions: Regions) -> None:
            self.session.update_results()
            self.shown.choose(regions.name)
            self._draw()

        if work := self.session.work:
            name, units = work.free_name("regions"), self.units.currentData()
            self.runner.start(lambda _: import_regions(work, path, name, units=units), finish)
