"""What a reader finds: the files of a section, and how to interpret them."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from situlab.model.geometry import Grid

MIN_QV = 20.0


class Record(BaseModel):
    """An immutable value that is stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class OpenOptions(Record):
    """What the user states about the input where its files do not."""

    image: Path | None = Field(None, description="A TIFF that goes with the transcript table.")
    pixel_size_um: float | None = Field(
        None, ge=0.01, le=20, description="The side of one image pixel in µm, if the files do not give it."
    )
    units: Literal["um", "px"] | None = Field(
        None, description="The unit of the table's coordinates, if its column names do not give it."
    )
    sample_key: str | None = Field(None, description="The column that tells an h5ad file's samples apart.")


class TextLayout(Record):
    """How a delimited text file is laid out. The data begin after `skip_rows` lines."""

    delimiter: str
    decimal: str
    skip_rows: int
    names: list[str]


class TableFile(Record):
    """A transcript table. `columns` maps our roles (x, y, gene and so on) to its column names."""

    path: Path
    columns: dict[str, str]
    text: TextLayout | None = None
    um_per_unit: float = 1.0


class ChannelFile(Record):
    """One stain: the maximum over some pages of a TIFF, and one sample of each pixel."""

    name: str
    path: Path
    pages: list[int]
    sample: int = 0


class ImageFiles(Record):
    channels: list[ChannelFile]
    shape: tuple[int, int]
    pixel_um: float

    @property
    def grid(self) -> Grid:
        return Grid(self.pixel_um, 0, 0, self.shape)


class Source(Record):
    """A section's input. `vendor` holds the files with the vendor's shapes: masks, cells and nuclei; or for
    cells that come without transcripts, their counts and positions.
    """

    name: str
    path: Path
    format: str
    options: OpenOptions = OpenOptions()
    table: TableFile | None = None
    image: ImageFiles | None = None
    vendor: dict[str, Path] = {}
    pixel_size_um: float | None = None
    pixel_size_from: str | None = None
    notes: list[str] = []

    def files(self) -> dict[str, Path]:
        """Every file that is read, by its role."""
        files = {"transcripts": self.table.path} if self.table else {}
        for number, channel in enumerate(self.image.channels if self.image else []):
            files[f"image {number + 1}"] = channel.path
        return files | self.vendor
