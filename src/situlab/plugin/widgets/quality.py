"""The Quality widget: compare the segmentations, and see where one goes wrong."""

from pathlib import Path

from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QAbstractItemView,
    QCheckBox,
    QFileDialog,
    QHeaderView,
    QLineEdit,
    QTableWidget,
    QTableWidgetItem,
)

from situlab.pipeline.scoring import format_scores, latest_scores, score_segmentations
from situlab.plugin.widgets.panel import Choice, WorkPanel, button, form, heading, row, text_label, tip
from situlab.plugin.widgets.parameters import ParameterForm
from situlab.quality.purity_map import PurityMap
from situlab.readers.reference import label_columns

_HOW_TO_READ = (
    "Purity is 1 if no gene lands in a cell type that lacks it, and 0 by chance. Assigning fewer transcripts "
    "raises it, so read the two together. Click a row to see that segmentation."
)


class QualityWidget(WorkPanel):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.reference = QLineEdit(
            placeholderText="An h5ad file", toolTip=tip("Single cells of a like tissue, with raw counts.")
        )
        self.label_key = Choice()
        self._lister = self.new_runner()
        self.score_button = button("Score all segmentations", self.score)
        self.table = QTableWidget(editTriggers=QAbstractItemView.EditTrigger.NoEditTriggers, minimumHeight=150)
        self.table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.table.verticalHeader().hide()
        self.overlay = QCheckBox("Show it on the tissue: red is misplaced", checked=self.session.purity_wanted)
        self.map_form = ParameterForm(PurityMap)
        self.stack(
            form(
                {
                    "Reference": row(self.reference, button("…", self._pick_reference)),
                    "Cell types": self.label_key,
                }
            )
        )
        self.stack(self.score_button, self.status, self.table, text_label(_HOW_TO_READ))
        self.stack(heading("Purity map"), self.overlay, self.map_form)

        self.reference.editingFinished.connect(self._list_columns)
        self._lister.failed.connect(self._on_bad_reference)
        self.overlay.toggled.connect(self.session.show_purity)
        self.map_form.changed.connect(self.score)
        self.table.cellClicked.connect(self._on_click)
        self.runner.busy_changed.connect(self.score_button.setDisabled)
        self.session.results_changed.connect(self._fill)
        self.session.shown_changed.connect(self._mark_shown)
        self.on_opened()

    def on_opened(self) -> None:
        super().on_opened()
        self._lister.discard()
        last = self.session.work.manifest.reference if self.session.work else None
        self.reference.setText(str(last.path) if last else "")
        self.label_key.offer([(last.label_key, last.label_key)] if last else [])
        if last:
            self._list_columns()
        self._fill()

    def _reference_path(self) -> Path | None:
        return Path(text).expanduser() if (text := self.reference.text().strip()) else None

    def _pick_reference(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Choose a single-cell reference", filter="AnnData (*.h5ad)")[0]:
            self.reference.setText(path)
            self._list_columns()

    def _list_columns(self) -> None:
        if path := self._reference_path():
            self._lister.start(lambda _: label_columns(path), lambda names: self.label_key.offer((n, n) for n in names))

    def _on_bad_reference(self, message: str, _error: Exception) -> None:
        self.label_key.offer([])
        self.status.say(message, problem=True)

    def score(self) -> None:
        if not (work := self.session.work):
            return
        path, purity_map = self._reference_path(), self.map_form.method()
        label_key = self.label_key.currentData() if path else None

        def finish(_scores: object) -> None:
            self.session.update_results()
            self.status.say("" if work.manifest.reference else "Choose a single-cell reference to see the purity.")

        self.runner.start(
            lambda monitor: score_segmentations(work, path, label_key, purity_map=purity_map, monitor=monitor),
            finish,
        )

    def _fill(self) -> None:
        header, *rows = format_scores(latest_scores(self.session.work)) if self.session.work else [[]]
        self.table.setRowCount(len(rows))
        self.table.setColumnCount(len(header))
        self.table.setHorizontalHeaderLabels(header)
        for i, texts in enumerate(rows):
            for j, text in enumerate(texts):
                self.table.setItem(i, j, item := QTableWidgetItem(text))
                item.setTextAlignment(
                    Qt.AlignmentFlag.AlignVCenter | (Qt.AlignmentFlag.AlignRight if j else Qt.AlignmentFlag.AlignLeft)
                )
        if header:
            self.table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
            self.table.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self._mark_shown()

    def _mark_shown(self) -> None:
        self.table.clearSelection()
        shown = self.session.shown
        for item in self.table.findItems(shown.name, Qt.MatchFlag.MatchExactly) if shown else ():
            if not item.column():
                self.table.selectRow(item.row())

    def _on_click(self, row: int, _column: int) -> None:
        if item := self.table.item(row, 0):
            self.session.show_cells(item.text())
