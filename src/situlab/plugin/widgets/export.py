"""The Export widget."""

from pathlib import Path

from napari.components import ViewerModel
from qtpy.QtWidgets import QFileDialog

from situlab.pipeline.exporting import FORMATS, export_result, formats_for
from situlab.plugin.widgets.panel import Choice, WorkPanel, button, form, text_label
from situlab.store.results import Result


class ExportWidget(WorkPanel):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.result, self.format = Choice(), Choice()
        self.about = text_label()
        self.export_button = button("Export…", self._pick_path)
        self.stack(
            form({"Result": self.result, "Format": self.format}),
            self.about,
            self.export_button,
            self.status,
        )
        self.result.currentIndexChanged.connect(self._on_result)
        self.format.currentIndexChanged.connect(self._on_format)
        self.runner.busy_changed.connect(self.export_button.setDisabled)
        self.session.shown_changed.connect(self._on_shown)
        self.session.map_changed.connect(self._on_shown)
        self.on_opened()
        self._on_shown()

    def _on_format(self) -> None:
        self.about.setText(FORMATS[to].about if (to := self.format.currentData()) else "")

    def _on_result(self) -> None:
        work, name = self.session.work, self.result.currentData()
        self.format.offer((FORMATS[to].title, to) for to in (formats_for(work[name]) if work and name else ()))
        self._on_format()

    def _on_shown(self) -> None:
        results = self.session.work.results(Result) if self.session.work else {}
        self.result.offer((name, name) for name, result in results.items() if formats_for(result))
        if showing := self.session.pinned or self.session.annotation() or self.session.shown:
            self.result.choose(showing.name)
        self._on_result()

    def _pick_path(self) -> None:
        work, name, to = self.session.work, self.result.currentData(), self.format.currentData()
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
