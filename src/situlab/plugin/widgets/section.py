"""The Section widget: open data, and choose what to see."""

from pathlib import Path

from napari.components import ViewerModel
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCompleter, QDoubleSpinBox, QFileDialog, QLineEdit, QListWidget, QListWidgetItem
from superqt import QCollapsible

from situlab.model.errors import MissingAnswer
from situlab.model.geometry import Box
from situlab.model.monitor import Monitor
from situlab.model.source import OpenOptions
from situlab.pipeline.cells import cells_of
from situlab.pipeline.demo import DEMO
from situlab.pipeline.opening import find_image, open_section, summary_lines
from situlab.plugin import layers
from situlab.plugin.widgets.genes import GeneList
from situlab.plugin.widgets.panel import Choice, Panel, button, form, heading, row, swatch, text_label, tip
from situlab.store.workspace import Workspace

_NOT_FOR_COLOURING = ("label", "cell_id", "nucleus", "x_um", "y_um", "x_given", "y_given", "sample_number")
_WELCOME = "Open a Xenium output folder, a workspace, a transcript table or an h5ad file, or drop one on the viewer."


class SectionWidget(Panel):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.data = QLineEdit(placeholderText="A folder or a table")
        self.image = QLineEdit(placeholderText="The folder's own", toolTip=tip("The TIFF that goes with a table."))
        self.pixel_size = QDoubleSpinBox(
            decimals=5, maximum=20, singleStep=0.05, suffix=" µm", specialValueText="from the files"
        )
        self.units = Choice([("from the column names", None), ("µm", "um"), ("pixels", "px")])
        self.workspace = QLineEdit(placeholderText="In your data folder", toolTip=tip("The folder for the results."))
        self.open_button = button("Open", self._open_typed)
        self.details = QCollapsible("Image, units and workspace")
        self.details.setDuration(0)
        self.details.layout().setContentsMargins(0, 0, 0, 0)
        self.details.addWidget(
            form(
                {
                    "Data": self.data,
                    "Image": row(self.image, button("…", self._pick_image)),
                    "Pixel size": self.pixel_size,
                    "Coordinates": self.units,
                    "Workspace": row(self.workspace, button("…", self._pick_workspace)),
                    "": self.open_button,
                }
            )
        )
        self.data.returnPressed.connect(self._open_typed)
        self.demo_button = button("Demo", lambda: self.open(DEMO), "Open a simulated section.")
        self.summary = text_label(_WELCOME)
        self.genes = GeneList(self.session.transcripts)
        self.cells, self.colouring = Choice(), Choice()
        self.gene = QLineEdit(placeholderText="Type a gene", toolTip=tip("Colour the cells by its counts."))
        self.gene.setCompleter(QCompleter([], self.gene, caseSensitivity=Qt.CaseSensitivity.CaseInsensitive))
        self._counter = self.new_runner()
        self.legend = QListWidget(uniformItemSizes=True, maximumHeight=120)
        self.legend.setStyleSheet(self.genes.list.styleSheet())
        self._contents = [
            heading("Genes"),
            self.genes,
            heading("Cells"),
            form({"Show": self.cells, "Colour by": self.colouring, "Or by gene": self.gene}),
        ]
        openers = row(
            button("Open folder…", self._pick_folder),
            button("Open file…", self._pick_table),
            self.demo_button,
        )
        self.stack(openers, self.details, self.status, self.summary, *self._contents, self.legend)
        self.column.setStretchFactor(self.genes, 100)
        self.column.addStretch(1)

        self.cells.activated.connect(lambda: self.session.show_cells(self.cells.currentData()))
        self.colouring.activated.connect(lambda: self.session.colour_by(self.colouring.currentData()))
        self.gene.returnPressed.connect(self._colour_by_gene)
        self.runner.failed.connect(self._on_failure)
        self.session.opened.connect(self._on_opened)
        self.session.shown_changed.connect(self._on_shown)
        self._on_opened()
        self._on_shown()

    def open(self, data: str | Path, workspace: Path | None = None, options: OpenOptions | None = None) -> None:
        """Show the image at once, and the transcripts when they are indexed."""
        options = options or OpenOptions()
        self.data.setText(str(data))
        self.workspace.setText(str(workspace or ""))
        self.image.setText(str(options.image or ""))
        self.pixel_size.setValue(options.pixel_size_um or 0)
        self.units.choose(options.units)

        def read_image(monitor: Monitor) -> tuple[list[layers.LayerData], Box | None]:
            monitor.update("Simulating tissue" if data == DEMO else "Reading the image")
            image = find_image(data, options, workspace)
            return (layers.stain_layers(image), image.grid.box) if image else ([], None)

        def index(found: tuple[list[layers.LayerData], Box | None]) -> None:
            self.session.begin(*found)
            self.details.collapse(False)
            self.runner.start(
                lambda monitor: open_section(data, workspace, **options.model_dump(), monitor=monitor), finish
            )

        def finish(work: Workspace) -> None:
            self.session.attach(work)
            self.status.say(next(iter(work.input_faults.values()), ""), problem=True)
            if work.input_faults:
                self.workspace.setText(str(work.path))
                self.details.expand(False)

        self.runner.start(read_image, index)

    def _open_typed(self) -> None:
        data, image, workspace = (field.text().strip() for field in (self.data, self.image, self.workspace))
        if not data:
            self.status.say(_WELCOME, problem=True)
            return
        size = max(self.pixel_size.value(), 0.01) if self.pixel_size.value() else None
        options = OpenOptions(
            image=Path(image).expanduser() if image else None,
            pixel_size_um=size,
            units=self.units.currentData(),
        )
        self.open(
            data if data == DEMO else Path(data).expanduser(),
            Path(workspace).expanduser() if workspace else None,
            options,
        )

    def _pick_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a Xenium folder or a workspace"):
            self.open(folder)

    def _pick_table(self) -> None:
        kinds = "Transcripts or cells (*.parquet *.pq *.csv *.tsv *.txt *.gz *.h5ad)"
        if table := QFileDialog.getOpenFileName(self, "Open transcripts or cells", filter=kinds)[0]:
            self.open(table)

    def _pick_image(self) -> None:
        if image := QFileDialog.getOpenFileName(self, "Choose the image", filter="TIFF (*.tif *.tiff *.btf)")[0]:
            self.image.setText(image)

    def _pick_workspace(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose an empty folder for the results"):
            self.workspace.setText(folder)

    def _on_failure(self, _message: str, error: Exception) -> None:
        self.details.expand(False)
        if isinstance(error, MissingAnswer):
            (self.units if error.option == "units" else self.pixel_size).setFocus()

    def _on_opened(self) -> None:
        work = self.session.work
        lines = [work.source.name, *summary_lines(work.source, work.transcripts.census)] if work else [_WELCOME]
        lines += [
            line for cells in (work.segmentations.values() if work else ()) if cells.given for line in cells.report
        ]
        self.summary.setText("\n".join(lines))
        self.summary.setToolTip(tip(f"Results are kept in {work.path}") if work else "")
        self.genes.fill()
        for widget in self._contents:
            widget.setVisible(bool(work))
        for widget in self._contents[:2]:
            widget.setVisible(bool(work and len(work.transcripts)))

    def _colour_by_gene(self) -> None:
        if not (cells := self.session.shown) or not (typed := self.gene.text().strip()):
            return
        matches = [name for name in cells.genes if name.casefold() == typed.casefold()]
        self.status.say("" if matches else f"These cells have no gene {typed}.", problem=True)
        if matches:
            gene = typed if typed in matches else matches[0]
            self._counter.start(
                lambda monitor: cells_of(cells, monitor).counts[:, cells.genes.index(gene)].toarray().ravel(),
                lambda counts: self.session.paint(gene, counts) if cells is self.session.shown else None,
            )

    def _on_shown(self) -> None:
        session = self.session
        self.cells.offer(
            [
                ("no cells", None),
                *((name, name) for name in (session.work.segmentations if session.work else ())),
            ]
        )
        self.cells.choose(session.shown.name if session.shown else None)
        columns = [] if session.table is None else [name for name in session.table if name not in _NOT_FOR_COLOURING]
        passing = [(session.painted, "")] if session.painted else []
        self.colouring.offer([("outlines only", None), *((name, name) for name in columns), *passing])
        self.colouring.choose("" if passing else session.column)
        self.gene.completer().model().setStringList(session.shown.genes if session.shown else [])
        self.legend.clear()
        for name, colour in session.legend.items():
            self.legend.addItem(QListWidgetItem(swatch(colour), name))
        self.legend.setVisible(bool(session.legend))
