"""The page with the section's own figures, the tables behind the scores, and other sections."""

from pathlib import Path
from typing import Any

from napari.layers import Shapes
from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox, QFileDialog, QLineEdit

from situlab.model.monitor import Monitor
from situlab.pipeline.opening import open_section
from situlab.pipeline.regions import add_regions
from situlab.pipeline.sections import compare_sections
from situlab.pipeline.tables import TABLES, quality_table, section_figures
from situlab.plugin.frame import shape_outlines
from situlab.plugin.widgets.panel import Choice, WorkPanel, button, form, heading, row, text_label, tip
from situlab.plugin.widgets.quality.parts import Page
from situlab.plugin.widgets.table_dialog import TableDialog

_REGIONS = "compared"


class TablesPage(Page):
    def __init__(self, panel: WorkPanel) -> None:
        super().__init__(panel)
        self.figures = text_label()
        self.table = Choice((title, name) for name, title in TABLES.items())
        self.show_button = button("Show", self.show_table)
        self.others: list[Path] = []
        self._others = text_label()
        self.within = QCheckBox("Within each one's kept regions")
        self.keep_button = button(
            "Keep the selected shapes as regions", self.keep_regions, "Do this in each section that you compare."
        )
        self.binned = QLineEdit(
            placeholderText="Optional: an h5ad file", toolTip=tip("Counts of an assay such as Visium.")
        )
        self.bin_area = QDoubleSpinBox(
            maximum=1e6, decimals=0, suffix=" µm²", toolTip=tip("2,376 µm² for Visium's spots.")
        )
        self.compare_button = button("Compare", self.compare)
        self.stack(self.figures, row(self.table, self.show_button), heading("Other sections"), self._others)
        self.stack(
            row(button("Add a workspace…", self._pick), button("Clear", lambda: self.set_others([]))),
            self.keep_button,
            self.within,
        )
        self.stack(form({"Binned assay": self.binned, "Area of a bin": self.bin_area}), self.compare_button)
        self.column.addStretch()
        self.session.shown_changed.connect(self._describe)
        self.set_others([])
        self._describe()

    def _describe(self) -> None:
        work, cells, table = self.session.work, self.session.shown, self.session.table
        lines = []
        if work and len(work.transcripts):
            figures = section_figures(work)
            lines = [
                f"{figures['above_qv20']:.1%} of gene transcripts are usable, "
                f"and {figures['control_rate']:.2%} of rows are controls."
            ]
        if cells and table is not None and len(table):
            genes = f" of {table['n_genes'].median():.0f} genes" if "n_genes" in table else ""
            lines.append(
                f"{cells.name}: {cells.assigned_fraction:.0%} assigned. The median cell has "
                f"{table['n_transcripts'].median():.0f} transcripts{genes}, "
                f"and {(table['n_transcripts'] < 10).sum():,} cells have under ten."
            )
        self.figures.setText("\n".join(lines))

    def _open(self, title: str, job: Any) -> None:
        def show(table: Any) -> None:
            self.dialog = TableDialog(title, table, self)
            self.dialog.show()

        self.runner.start(job, show)

    def show_table(self) -> None:
        if work := self.session.work:
            kind, name = self.table.currentData(), self.session.shown.name if self.session.shown else None
            self._open(self.table.currentText(), lambda monitor: quality_table(work, kind, name, monitor=monitor))

    def _pick(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose another section's workspace"):
            self.set_others([*self.others, Path(folder)])

    def set_others(self, folders: list[Path]) -> None:
        self.others = folders
        names = ", ".join(folder.name for folder in folders)
        self._others.setText(
            f"With: {names}" if folders else "Each is compared by its newest segmentation, on shared genes."
        )

    def keep_regions(self) -> None:
        work, layer = self.session.work, self.session.viewer.layers.selection.active
        if not work or not isinstance(layer, Shapes):
            self.status.say("Draw the regions in a shapes layer, and select that layer first.", problem=True)
            return
        polygons = shape_outlines(layer)

        def finish(regions: Any) -> None:
            self.within.setChecked(True)
            self.status.say(f"Kept {regions.shape.area / 1e6:.3g} mm² as the regions “{_REGIONS}”.")

        self.runner.start(lambda _: add_regions(work, _REGIONS, polygons, replace=True), finish)

    def compare(self) -> None:
        if not (work := self.session.work):
            return
        others, regions = self.others, _REGIONS if self.within.isChecked() else None
        binned, area = self.binned.text().strip() or None, self.bin_area.value()

        def job(monitor: Monitor) -> Any:
            works = [work, *(open_section(folder, monitor=monitor) for folder in others)]
            return compare_sections(works, regions=regions, binned=binned, bin_area_um2=area, monitor=monitor)

        self._open("Sections, on their shared genes", job)
