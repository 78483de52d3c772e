"""Stored results. Each is a folder with `provenance.json` and the files of its kind."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from situlab.model.results import Kind, Provenance
from situlab.store.files import read_table
from situlab.store.transcripts import StoredTranscripts

if TYPE_CHECKING:
    import pandas as pd
    import shapely


@dataclass(eq=False, repr=False)
class Result:
    """Something computed from a section. Its content never changes."""

    kind: ClassVar[Kind]

    name: str
    folder: Path
    provenance: Provenance
    transcripts: StoredTranscripts

    @property
    def id(self) -> str:
        return self.provenance.id

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}, by {self.provenance.origin.method}>"


class Regions(Result):
    """Polygons on the section."""

    kind: ClassVar[Kind] = "regions"

    @cached_property
    def shape(self) -> "shapely.Geometry":
        """All that they cover, in µm."""
        import shapely

        return shapely.from_geojson((self.folder / "regions.geojson").read_text(encoding="utf-8"))


class Table(Result):
    """Rows of figures."""

    kind: ClassVar[Kind] = "table"

    @cached_property
    def table(self) -> "pd.DataFrame":
        return read_table(self.folder / "table.arrow").to_pandas()


class Annotation(Table):
    """A row for each cell of the segmentation that is its parent `cells`, in label order."""

    kind: ClassVar[Kind] = "annotation"
