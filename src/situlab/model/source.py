"""What a reader finds: the files of a section, and how to interpret them."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from situlab.model.geometry import Affine, Box, Grid

MIN_QV = 20.0

Units = Literal["um", "mm", "nm", "px"]
UM_PER = {"um": 1.0, "mm": 1000.0, "nm": 0.001}


class Record(BaseModel):
    """An immutable value that is stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class OpenOptions(Record):
    """What the user states about the input where its files do not."""

    image: Path | None = Field(None, description="A TIFF that goes with the transcript table.")
    pixel_size_um: float | None = Field(
        None, ge=0.01, le=20, description="The side of one image pixel in µm, if the files do not give it."
    )
    units: Units | None = Field(
        None, description="The unit of the table's coordinates, if its column names do not give it."
    )
    sample_key: str | None = Field(None, description="The column that tells an h5ad file's samples apart.")
    columns: dict[Literal["x", "y", "z", "gene", "id", "qv", "cell"], str] | None = Field(
        None, description="The table's columns, where their names are not usual ones. `none` leaves one out."
    )
    transform: Affine | None = Field(None, description="Moves the transcripts onto the image, from µm to µm.")
    trust_alignment: bool | None = Field(None, description="Segment even if the transcripts do not fit the image.")
    overlay: Path | None = Field(None, description="An H&E or IF image to show over the section.")
    alignment: Path | None = Field(None, description="The matrix from the overlay's pixels to the image's.")

    @field_validator("transform")
    @classmethod
    def _check_transform(cls, transform: Affine | None) -> Affine | None:
        if transform and not 1e-3 <= transform.scale <= 1e3:
            raise ValueError("it must scale lengths by 0.001 to 1,000")
        return transform

    def updated(self, told: "OpenOptions") -> "OpenOptions":
        """These options, with whatever others state in their place."""
        return self.model_copy(update={name: value for name, value in told if value is not None})


class TextLayout(Record):
    """How a delimited text file is laid out. The data begin after `skip_rows` lines."""

    delimiter: str
    decimal: str
    skip_rows: int
    names: list[str]


class TableFile(Record):
    """A transcript table. `columns` maps our roles (x, y, gene and so on) to its column names.

    Positions are multiplied by `um_per_unit`, and then moved by `transform`. With `planes`, z counts planes, and is
    kept as it is. Where cells are numbered afresh in each `field`, their ids start with `cell_prefix`.
    """

    path: Path
    columns: dict[str, str]
    text: TextLayout | None = None
    um_per_unit: float = 1.0
    transform: Affine | None = None
    planes: bool = False
    cell_prefix: str = ""


class ChannelFile(Record):
    """One stain: the maximum over some pages of a TIFF or channels of an OME-Zarr, and one sample of each pixel."""

    name: str
    path: Path
    pages: list[int]
    sample: int = 0


class FieldFile(Record):
    """A field of view, and the pixels of the mosaic that its file fills."""

    number: int
    path: Path
    box: Box


class ImageFiles(Record):
    """With `fields`, the image is a mosaic of files that are each laid out as `channels` says of the first."""

    channels: list[ChannelFile]
    shape: tuple[int, int]
    pixel_um: float
    fields: list[FieldFile] = []

    @property
    def grid(self) -> Grid:
        return Grid(self.pixel_um, 0, 0, self.shape)


class OverlayFiles(Record):
    """A further image. `placement` takes its pixels to µm."""

    name: str
    channels: list[ChannelFile]
    shape: tuple[int, int]
    placement: Affine
    rgb: bool


class Source(Record):
    """A section's input.

    `vendor` holds the files with the vendor's shapes: masks, cells and nuclei; or for cells that come without
    transcripts, their counts and positions. `placements` takes a role's own coordinates to µm, where they differ.
    `labels` has the vendor's label images, as cells and nuclei.
    """

    name: str
    path: Path
    format: str
    options: OpenOptions = OpenOptions()
    table: TableFile | None = None
    image: ImageFiles | None = None
    overlays: list[OverlayFiles] = []
    vendor: dict[str, Path] = {}
    placements: dict[str, Affine] = {}
    labels: dict[str, ImageFiles] = {}
    pixel_size_um: float | None = None
    pixel_size_from: str | None = None
    notes: list[str] = []

    def files(self) -> dict[str, Path]:
        """The files or folders that tell this section from another, by their roles."""
        files = {"transcripts": self.table.path} if self.table else {}
        for number, channel in enumerate(self.image.channels if self.image else []):
            files[f"image {number + 1}"] = channel.path
        return files | self.vendor

    def paths(self) -> list[Path]:
        """Everything that is read."""
        images = [*([self.image] if self.image else []), *self.labels.values()]
        channels = [channel.path for image in images for channel in image.channels]
        channels += [overlay.channels[0].path for overlay in self.overlays]
        return [*self.files().values(), *channels, *(field.path for image in images for field in image.fields)]
