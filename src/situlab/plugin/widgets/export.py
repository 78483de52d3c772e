"""The Export widget."""

from pathlib import Path

from napari.components import ViewerModel
from qtpy.QtWidgets import QFileDialog

from situlab.pipeline.exporting import FORMATS, export_result
from situlab.plugin.widgets.panel import Choice, WorkPanel, button, form, text_label


class ExportWidget(WorkPanel):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.cells = Choice()
        self.format = Choice((kind.title, name) for name, kind in FORMATS.items())
        self.about = text_label()
        self.export_button = button("Export…", self._pick_path)
        self.stack(
            form({"Segmentation": self.cells, "Format": self.format}),
            self.about,
            self.export_button,
            self.status,
        )
        self.format.currentIndexChanged.connect(self._on_format)
        self.runner.busy_changed.connect(self.export_button.setDisabled)
        self.session.shown_changed.connect(self._on_shown)
        self.on_opened()
        self._on_format()
        self._on_shown()

    def _on_format(self) -> None:
        self.about.setText(FORMATS[self.format.currentData()].about)

    def _on_shown(self) -> None:
        self.cells.offer((name, name) for name in (self.session.work.segmentations if self.session.work else ()))
        if self.session.shown:
            self.cells.choose(self.session.shown.name)

    def _pick_path(self) -> None:
        work, name, to = self.session.work, self.cells.currentData(), self.format.currentData()
        if not work or not name:
            self.status.say("There is nothing to export yet. Segment the section first.", problem=True)
            return
        kind = FORMATS[to]
        patterns = " ".join(f"*{ending}" for ending in kind.endings)
        usual = f"{work.source.name}-{name}{kind.endings[0]}".replace("/", "_")
        if chosen := QFileDialog.getSaveFileName(self, "Export", usual, f"{kind.title} ({patterns})")[0]:
            # The dialog has asked before replacing the name that it returns, but not one that we lengthen.
            named = chosen.lower().endswith(kind.endings)
            path = Path(chosen if named else chosen + kind.endings[0])
            self.runner.start(
                lambda monitor: export_result(work, name, path, to=to, overwrite=named, monitor=monitor),
                lambda written: self.status.say(f"Written to {written}"),
            )
