"""Telling what a path holds."""

from pathlib import Path

from situlab.model.errors import MissingAnswer, SitulabError
from situlab.model.source import OpenOptions, Source
from situlab.readers import xenium
from situlab.readers.cells import cell_files
from situlab.readers.images import describe_tiff, is_tiff, join_channels
from situlab.readers.table import describe_table, holds_transcripts, is_table


def recognises(path: Path) -> bool:
    """Whether a path looks like a section. Only names and headers are read."""
    if not path.is_dir():
        return path.name == xenium.MANIFEST or bool(cell_files(path)) or (is_table(path) and holds_transcripts(path))
    return (
        xenium.is_bundle(path)
        or bool(cell_files(path))
        or any(is_table(file) and holds_transcripts(file) for file in path.iterdir())
    )


def describe(path: Path, options: OpenOptions) -> Source:
    """Describe the section in a vendor's folder, a folder with one table and at most one image, or a table."""
    path = path.resolve()
    if options.image:
        options = options.model_copy(update={"image": options.image.resolve()})
    if not path.exists():
        raise SitulabError(f"{path} does not exist. Check the path.")
    if path.name == xenium.MANIFEST:
        path = path.parent
    if not (path.is_dir() and xenium.has_tissue(path)) and (files := cell_files(path)):
        if options.image:
            raise SitulabError(f"{path} holds cells without transcripts, which take no image. Leave it out.")
        name = files["counts"].parent.name if "positions" in files else path.stem
        return Source(
            name=name,
            path=path,
            format="cells",
            options=options,
            vendor=files,
            pixel_size_um=options.pixel_size_um,
            pixel_size_from="you" if options.pixel_size_um else None,
        )
    if path.is_dir():
        if (path / "experiment.spatial").exists():
            raise SitulabError(
                f"{path} is an Atera bundle, whose zipped Zarr tables situlab does not read. Export its "
                "transcripts as Parquet, and open that table."
            )
        if xenium.is_bundle(path):
            return xenium.describe_bundle(path, options)
        table, image = _find_files(path, options)
        return _describe_plain(path, table, image, options)
    if is_table(path):
        return _describe_plain(path, path, options.image, options)
    if is_tiff(path):
        return _describe_plain(path, None, path, options)
    raise SitulabError(
        f"{path} is not a section. Give a Xenium output folder, a transcript table (Parquet or CSV), or an h5ad file."
    )


def _find_files(folder: Path, options: OpenOptions) -> tuple[Path | None, Path | None]:
    files = sorted(file for file in folder.iterdir() if file.is_file())
    tables = [file for file in files if is_table(file)]
    # If no table will do, the first is still read, so that the message says what it lacks.
    tables = [file for file in tables if holds_transcripts(file)] or tables[:1]
    images = [options.image] if options.image else [file for file in files if is_tiff(file)]
    if len(tables) > 1 or len(images) > 1:
        found, what = (tables, "transcript tables") if len(tables) > 1 else (images, "images")
        raise SitulabError(
            f"{folder} holds several {what}: {', '.join(file.name for file in found[:6])}. "
            "Open one table, and name its image (--image)."
        )
    if not tables and not images:
        raise SitulabError(
            f"{folder} holds no transcript table (Parquet or CSV) and no TIFF image. Give a Xenium output "
            "folder, a folder with one table, or the table itself."
        )
    return next(iter(tables), None), next(iter(images), None)


def _describe_plain(path: Path, table_path: Path | None, image_path: Path | None, options: OpenOptions) -> Source:
    table, units = describe_table(table_path) if table_path else (None, "um")
    image = describe_tiff(image_path) if image_path else None
    pixel_um = options.pixel_size_um or (image.pixel_um if image else None)
    if image_path and not pixel_um:
        raise MissingAnswer(
            f"{image_path} does not state its pixel size. Give it in µm (--pixel-size); it is 0.2125 on Xenium.",
            "pixel_size_um",
        )
    units = options.units or units
    if table and not units and pixel_um != 1:
        raise MissingAnswer(
            f"The columns {table.columns['x']} and {table.columns['y']} of {table.path} do not say whether they "
            "are in µm or in pixels. Give the units (--units um, or --units px).",
            "units",
        )
    if table and units == "px":
        if not pixel_um:
            raise MissingAnswer(
                f"The coordinates of {table.path} are pixels of unknown size. Give it in µm (--pixel-size).",
                "pixel_size_um",
            )
        table = table.model_copy(update={"um_per_unit": pixel_um})
    return Source(
        name=path.name if path.is_dir() else path.name.partition(".")[0],
        path=path,
        format="table" if table else "image",
        options=options,
        table=table,
        image=join_channels([image], pixel_um) if image and pixel_um else None,
        pixel_size_um=pixel_um,
        pixel_size_from=("you" if options.pixel_size_um else "the image") if pixel_um else None,
    )
