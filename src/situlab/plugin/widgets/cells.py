"""The Cells widget: clusters, types, markers and a UMAP of the cells that are showing."""

import numpy as np
from napari.components import ViewerModel
from pydantic import ValidationError
from qtpy.QtWidgets import QLineEdit, QTabWidget

from situlab.cells.cluster import Cluster
from situlab.cells.features import GraphMethod
from situlab.cells.umap import Umap
from situlab.export.cell_columns import pixel_values
from situlab.model.errors import explain
from situlab.numerics.palette import class_colours
from situlab.pipeline.cells import run_cells
from situlab.pipeline.classes import marker_table
from situlab.pipeline.reference_types import ReferenceTypes
from situlab.plugin import layers
from situlab.plugin.colours import class_colormap
from situlab.plugin.widgets.classes import ClassList
from situlab.plugin.widgets.panel import CellsPanel, Choice, button, column, form, row, tip
from situlab.plugin.widgets.parameters import ParameterForm
from situlab.plugin.widgets.umap import UmapDialog
from situlab.store.results import Annotation


class CellsWidget(CellsPanel):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.clustering, self.typing = ParameterForm(Cluster), ParameterForm(ReferenceTypes)
        self.name = QLineEdit(toolTip=tip("The name of the new column."))
        self.cluster_button = button("Cluster", lambda: self._run(self.clustering, self.name.text().strip()))
        self.type_button = button("Type the cells", lambda: self._run(self.typing, ""))
        self.result, self.classes = Choice(), ClassList(self)
        self._listed: tuple | None = None
        self.markers_button = button("Marker genes…", lambda: self.classes.show_table("Marker genes", marker_table))
        self.umap_button = button(
            "UMAP…", self.show_umap, "Lay the cells out, and lasso some to see them on the tissue."
        )
        self.pages = QTabWidget()
        self.pages.addTab(column(self.clustering, form({"Name": self.name}), self.cluster_button), "Cluster")
        self.pages.addTab(column(self.typing, self.type_button), "Type")
        self.pages.addTab(
            column(form({"Show": self.result}), self.classes, row(self.markers_button, self.umap_button)), "Explore"
        )
        self.stack(self.status, self.pages)

        self.result.activated.connect(self._show_result)
        self.classes.lit.connect(self._light)
        for action in (self.cluster_button, self.type_button, self.umap_button):
            self.runner.busy_changed.connect(action.setDisabled)
        self.on_opened()

    def on_opened(self) -> None:
        super().on_opened()
        known = self.session.work.manifest.reference if self.session.work else None
        self.typing.fields["reference"].setText(str(known.path) if known else "")
        self.typing.fields["label_key"].setText(known.label_key if known else "")

    def _annotation(self) -> Annotation | None:
        return next((kept for kept in self.annotations() if kept.name == self.result.currentData()), None)

    def on_shown(self) -> None:
        super().on_shown()
        classed = {kept.table.columns[0]: kept.name for kept in self.annotations() if kept.classes}
        self.result.offer(reversed(classed.items()))
        if self.session.column in classed:
            self.result.choose(classed[self.session.column])
        self.name.setPlaceholderText(self.free_column(Cluster.column))
        kept = self._annotation()
        self.markers_button.setEnabled(bool(kept))
        if (listed := kept and (kept.id, kept.renamed)) != self._listed:
            self._listed = listed or None
            self.classes.show_result(kept)

    def _show_result(self) -> None:
        self.session.colour_by(self.result.currentText())

    def _light(self, labels: list[int]) -> None:
        if kept := self._annotation():
            if self.session.column != kept.table.columns[0] or self.session.painted:
                self._show_result()
            for layer in layers.ours(self.session.viewer, "colouring"):
                layer.colormap = class_colormap(class_colours(kept), labels)

    def _run(self, parameters: ParameterForm, name: str) -> None:
        def finish(kept: Annotation) -> None:
            self.name.clear()
            self.show_column(kept)
            self.pages.setCurrentIndex(2)

        try:
            method = parameters.method()
        except ValidationError as error:
            self.status.say(
                "Choose a reference first." if parameters is self.typing else explain(error) or "", problem=True
            )
            return
        name = name or self.free_column(method.column)
        self.start(lambda work, cells, monitor: run_cells(work, method, cells.name, name, monitor=monitor), finish)

    def show_umap(self) -> None:
        """The UMAP of the graph that the chosen clusters were found on, or else of the form's."""
        kept = self._annotation()
        origin = kept.provenance.origin if kept else None
        settings = (
            origin.parameters if origin and origin.method == Cluster.name else self.clustering.method().model_dump()
        )
        method = Umap(**{name: settings[name] for name in GraphMethod.model_fields})

        def show(layout: Annotation) -> None:
            classes, names = (
                pixel_values(kept.columns.iloc[:, 0]) if kept else (np.zeros(len(layout.table) + 1, int), [])
            )
            colours = class_colours(kept) if kept else np.zeros((0, 3))
            self.session.update_results()
            self.umap = UmapDialog(layout.table.to_numpy(), classes[1:], names, colours, self)
            self.umap.selected.connect(lambda inside: self._select(layout, inside))
            self.umap.show()

        self.start(
            lambda work, cells, monitor: run_cells(work, method, cells.name, replace=True, monitor=monitor), show
        )

    def _select(self, layout: Annotation, inside: np.ndarray) -> None:
        if layout.id not in {kept.id for kept in self.annotations()}:
            self.status.say("That UMAP is of other cells than those that are showing.", problem=True)
        elif inside.any():
            self.session.paint("selected", inside)
        else:
            self.session.colour_by(self.session.column)
