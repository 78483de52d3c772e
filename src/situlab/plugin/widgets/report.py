"""The button that writes the report."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMessageBox, QPushButton

from situlab.model.monitor import Monitor
from situlab.plugin.widgets.controls import tip
from situlab.plugin.widgets.panel import Panel


class ReportButton(QPushButton):
    """It shares the runner and the status of its panel."""

    def __init__(self, panel: Panel) -> None:
        about = "One page with the quality, the results and the methods, which any browser opens offline."
        super().__init__("Write a report…", toolTip=tip(about))
        self._session, self._runner, self._status = panel.session, panel.runner, panel.status
        self.clicked.connect(self._pick_path)
        self._runner.busy_changed.connect(self.setDisabled)

    def _pick_path(self) -> None:
        if not (work := self._session.work):
            return
        usual = f"{work.source.name}-report.html".replace("/", "_")
        if not (chosen := QFileDialog.getSaveFileName(self, "Report", usual, "Web page (*.html)")[0]):
            return
        named = chosen.lower().endswith(".html")
        path = Path(chosen if named else f"{chosen}.html")
        # The dialog has asked before replacing a file that it returns, but not one whose name we lengthen.
        if (overwrite := path.exists()) and not named:
            answer = QMessageBox.question(self, "Report", tip(f"{path.name} exists. Replace it?"))
            if answer != QMessageBox.StandardButton.Yes:
                return

        def write(monitor: Monitor) -> Path:
            from situlab.pipeline.report.page import write_report

            return write_report(work, path, overwrite=overwrite, monitor=monitor)

        self._runner.start(write, lambda written: self._status.say(f"Written to {written}"))
