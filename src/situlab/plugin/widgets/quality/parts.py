"""What the pages of the Quality widget share."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg
from matplotlib.figure import Figure
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtWidgets import (
    QAbstractItemView,
    QDialog,
    QFileDialog,
    QHeaderView,
    QTableView,
    QTableWidget,
    QTableWidgetItem,
    QVBoxLayout,
    QWidget,
)

from situlab.export.plots import plot_tradeoff
from situlab.export.tables import save_figure, save_table
from situlab.model.errors import SitulabError, explain
from situlab.pipeline.figures import plot_table
from situlab.pipeline.scoring import format_scores, main_score
from situlab.plugin.widgets.panel import WorkPanel, button, row, text_label, tip

if TYPE_CHECKING:
    import pandas as pd

_COLUMN_TIPS = {
    "NMP": "Negative marker purity by the reference: 1 if no gene lands in a cell type that lacks it, and 0 by chance.",
    "Exclusivity": "1 if genes that seldom share a nucleus never share a cell, and 0 by chance. It needs no reference.",
}


class Page(QWidget):
    """A page, whose jobs run on the widget's runner."""

    def __init__(self, panel: WorkPanel) -> None:
        super().__init__()
        self.session, self.runner, self.status = panel.session, panel.runner, panel.status
        self.column = QVBoxLayout(self)
        self.column.setContentsMargins(2, 6, 2, 2)

    def stack(self, *widgets: QWidget) -> None:
        for widget in widgets:
            self.column.addWidget(widget)


class ScoreBoard(QWidget):
    """Scores as a plot and a table. Clicking a point or a row emits `chosen` with its name."""

    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.scores: pd.DataFrame | None = None
        self._marked: str | None = None
        self.canvas = FigureCanvasQTAgg(Figure(layout="constrained"))
        self.canvas.setFixedHeight(220)
        self.canvas.setToolTip(
            tip("Up and to the right is better. Bars are 95% intervals. Click a point to choose it.")
        )
        self.canvas.mpl_connect("pick_event", lambda event: self._choose(int(event.artist.get_gid() or 0)))
        self.table = QTableWidget(editTriggers=QAbstractItemView.EditTrigger.NoEditTriggers, minimumHeight=120)
        self.table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.table.verticalHeader().hide()
        self.table.verticalHeader().setDefaultSectionSize(22)
        self.table.setWordWrap(False)
        self.table.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.table.cellClicked.connect(self._choose)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.canvas)
        layout.addWidget(self.table)

    def fill(self, scores: "pd.DataFrame | None", marked: str | None = None) -> None:
        self.scores, self._marked = None if scores is None or scores.empty else scores, marked
        header, *rows = [[]] if self.scores is None else format_scores(self.scores)
        self.table.clearSelection()
        self.table.setRowCount(len(rows))
        self.table.setColumnCount(len(header))
        for j, title in enumerate(header):
            self.table.setHorizontalHeaderItem(j, item := QTableWidgetItem(title))
            item.setToolTip(tip(_COLUMN_TIPS.get(title, title)))
            mode = QHeaderView.ResizeMode.ResizeToContents if j else QHeaderView.ResizeMode.Stretch
            self.table.horizontalHeader().setSectionResizeMode(j, mode)
            self.table.setColumnHidden(j, (j > 2 and all(texts[j] == "–" for texts in rows)) or title == "Cells")
        for i, texts in enumerate(rows):
            for j, text in enumerate(texts):
                self.table.setItem(i, j, item := QTableWidgetItem(text))
                side = Qt.AlignmentFlag.AlignRight if j else Qt.AlignmentFlag.AlignLeft
                item.setTextAlignment(Qt.AlignmentFlag.AlignVCenter | side)
                item.setToolTip(tip(f"{texts[0]}: {texts[1]} cells"))
            if texts[0] == marked:
                self.table.selectRow(i)
        self._draw()

    def _draw(self) -> None:
        if self.isVisible():
            self.canvas.figure.clear()
            if self.scores is not None:
                axes = plot_tradeoff(
                    self.scores, main_score(self.scores), marked=self._marked, figure=self.canvas.figure
                ).axes[0]
                axes.tick_params(labelsize=7)
                for label in (axes.xaxis.label, axes.yaxis.label):
                    label.set_fontsize(8)
            self.canvas.draw()

    def showEvent(self, event: object) -> None:
        self._draw()

    def _choose(self, number: int, *_: object) -> None:
        if self.scores is not None:
            self.chosen.emit(self.scores.index[number])


class _FrameModel(QAbstractTableModel):
    """A sortable view of a table, which may have a million rows."""

    def __init__(self, table: "pd.DataFrame") -> None:
        super().__init__()
        self._table = table.reset_index()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._table)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return self._table.shape[1]

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = self._table.iat[index.row(), index.column()]
        if self._table.dtypes.iloc[index.column()].kind == "f" or value != value:
            return "–" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        return str(value)

    def headerData(self, section: int, orientation: Any, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        wanted = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return str(self._table.columns[section]) if wanted else None

    def sort(self, column: int, order: Any = Qt.SortOrder.AscendingOrder) -> None:
        if column >= 0:
            self.beginResetModel()
            self._table = self._table.sort_values(
                self._table.columns[column], ascending=order == Qt.SortOrder.AscendingOrder
            )
            self.endResetModel()


class TableDialog(QDialog):
    """A table under its figure, if it has one, with buttons that save them."""

    def __init__(self, title: str, table: "pd.DataFrame", parent: QWidget) -> None:
        super().__init__(parent, windowTitle=title)
        self.resize(860, 640)
        figure = plot_table(table)
        self.view = QTableView()
        self.view.setModel(_FrameModel(table))
        self.view.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self.view.setSortingEnabled(True)
        self.view.verticalHeader().hide()
        self.view.resizeColumnsToContents()
        self.message = text_label("A dash means that it cannot be evaluated.")
        self.table_button = button("Save table…", lambda: self._save("CSV (*.csv)", partial(save_table, table)))
        self.figure_button = button(
            "Save figure…",
            lambda: self._save("PNG (*.png);;SVG (*.svg)", partial(save_figure, figure or Figure())),
        )
        self.figure_button.setEnabled(bool(figure))
        layout = QVBoxLayout(self)
        if figure:
            layout.addWidget(FigureCanvasQTAgg(figure), 3)
        layout.addWidget(self.view, 2)
        layout.addWidget(self.message)
        layout.addWidget(row(self.table_button, self.figure_button))

    def _save(self, kinds: str, save: Callable[..., object]) -> None:
        chosen, kind = QFileDialog.getSaveFileName(self, "Save", "", kinds)
        if not chosen:
            return
        # The dialog has asked before replacing the name that it returns, but not one that we lengthen.
        named = f"*{chosen[-4:].lower()})" in kinds
        path = chosen if named else chosen + (kind or kinds)[-5:-1]
        try:
            save(path, overwrite=named)
        except (SitulabError, OSError) as error:
            self.message.setText(explain(error))
        else:
            self.message.setText(f"Written to {path}")
