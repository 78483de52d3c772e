"""Describing images: their channels, planes and pixel size."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from situlab.model import limits
from situlab.model.errors import SitulabError, reading
from situlab.model.source import ChannelFile, ImageFiles
from situlab.store.levels import PICTURES, picture_shape

_UM_PER = {
    "µm": 1.0,
    "μm": 1.0,
    "um": 1.0,
    "micron": 1.0,
    "microns": 1.0,
    "\\u00B5m": 1.0,
    "nm": 1e-3,
    "mm": 1e3,
}
_NUCLEAR_STAINS = ("dapi", "hoechst", "nucle")


@dataclass(frozen=True)
class TiffFacts:
    """What one file says of itself. `pixel_um` is None unless it states a physical size."""

    channels: list[ChannelFile]
    shape: tuple[int, int]
    pixel_um: float | None
    rgb: bool = False


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in (".tif", ".tiff", ".btf") and not path.name.startswith(".")


def _ome_pixels(page: Any) -> ElementTree.Element | None:
    if not page.description.rstrip().endswith("OME>"):
        return None
    return ElementTree.fromstring(page.description).find(".//{*}Pixels")


def _pixel_size(path: Path, tiff: tifffile.TiffFile, pixels: ElementTree.Element | None) -> float | None:
    """The size from OME or ImageJ metadata. Plain resolution tags mostly describe a printout, and are ignored."""
    if pixels is not None and "PhysicalSizeX" in pixels.attrib:
        scale = _UM_PER.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
        width = float(pixels.attrib["PhysicalSizeX"]) * scale
        height = float(pixels.get("PhysicalSizeY", 0)) * _UM_PER.get(pixels.get("PhysicalSizeYUnit", "µm"), 0) or width
    elif scale := _UM_PER.get((tiff.imagej_metadata or {}).get("unit", ""), 0):
        width, height = (scale / per_unit for per_unit in tiff.pages.first.resolution)
    else:
        return None
    if not math.isclose(width, height, rel_tol=1e-4):
        raise SitulabError(f"{path} has pixels of {width:g} × {height:g} µm. Resample it to square pixels.")
    return width or None


def _check_whole(path: Path, tiff: tifffile.TiffFile, n_pages: int) -> None:
    pages: list[Any] = [page.aspage() for page in tiff.pages[:n_pages]]
    levels = [level for page in pages for level in (page.pages or [])]
    ends = (np.add(p.dataoffsets, p.databytecounts).max() for p in pages + levels)
    if (
        len(pages) < n_pages
        or len(levels) < sum(len(p.subifds or ()) for p in pages)
        or max(ends) > tiff.filehandle.size
    ):
        raise SitulabError(f"{path} is cut short: part of the image is missing. Copy it again.")


def describe_tiff(path: Path, *, channel: int | None = None, sized: bool = True) -> TiffFacts:
    """Describe a TIFF. Give `channel` if the file holds just that one of an image spread over several files.

    Unless `sized`, its pixel size is not asked for, and its pixels need not be square.
    """
    with (
        reading(path, "a TIFF image"),
        tifffile.TiffFile(path, is_ome=None if channel is None else False) as tiff,
    ):
        first = tiff.pages.first
        pixels = _ome_pixels(first)
        series = tiff.series[0]
        # The axes along which pages run. Any but the channel axis is projected.
        sizes = {axis: n for axis, n in zip(series.axes, series.shape, strict=True) if axis not in "YXS"}
        pages = np.arange(math.prod(sizes.values())).reshape(tuple(sizes.values()))
        _check_whole(path, tiff, pages.size)
        if pages.size > 1 and not set(sizes) <= set("CZ") and channel is None:
            raise SitulabError(
                f"{path} has {pages.size} planes, and does not say whether they are channels or z planes. "
                "Save it as an OME-TIFF or an ImageJ hyperstack, or save the nuclear stain alone."
            )
        by_channel = np.moveaxis(pages, list(sizes).index("C"), 0) if "C" in sizes else pages[None]
        planes = [(p.ravel().tolist(), s) for p in by_channel for s in range(first.samplesperpixel)]
        shape = (first.imagelength, first.imagewidth)
        pixel_um = _pixel_size(path, tiff, pixels) if sized else None
        rgb = len(planes) == 3 and (first.samplesperpixel == 3 or first.photometric == tifffile.PHOTOMETRIC.RGB)
    stated = [] if pixels is None else [element.get("Name", "") for element in pixels.findall("{*}Channel")]
    channels = []
    for number, (numbers, sample) in enumerate(planes, channel or 0):
        fallback = "DAPI" if len(planes) == 1 and not number else f"channel {number + 1}"
        name = (stated[number] if number < len(stated) else "") or fallback
        channels.append(ChannelFile(name=name, path=path, pages=numbers, sample=sample))
    return TiffFacts(channels, shape, pixel_um, rgb)


def describe_stain(path: Path, name: str) -> TiffFacts:
    """Describe a TIFF that holds one stain, which only its file's name tells."""
    facts = describe_tiff(path, channel=0)
    return TiffFacts([facts.channels[0].model_copy(update={"name": name})], facts.shape, None)


def describe_image(path: Path) -> TiffFacts:
    """Describe a TIFF, a JPEG or a PNG, without its pixel size."""
    if path.suffix.lower() not in PICTURES:
        return describe_tiff(path, sized=False)
    channels = [
        ChannelFile(name=name, path=path, pages=[0], sample=n) for n, name in enumerate(("red", "green", "blue"))
    ]
    return TiffFacts(channels, picture_shape(path), None, rgb=True)


def is_own_export(path: Path) -> bool:
    """Whether a TIFF is one of labels or of a map that situlab wrote."""
    with reading(path, "a TIFF image"), tifffile.TiffFile(path) as tiff:
        return tiff.pages.first.software == "situlab"


def stated_origin(path: Path) -> tuple[float, float]:
    """The (x, y) in µm of the first pixel's corner in a label image of ours.

    In other programs' files the same field holds a stage position, so they are taken to start at (0, 0).
    """
    if not is_own_export(path):
        return 0, 0
    with reading(path, "a TIFF image"), tifffile.TiffFile(path) as tiff:
        pixels = _ome_pixels(tiff.pages.first)
        plane = None if pixels is None else pixels.find("{*}Plane")
        return (0, 0) if plane is None else (float(plane.get("PositionX", 0)), float(plane.get("PositionY", 0)))


def join_channels(files: list[TiffFacts], pixel_um: float) -> ImageFiles:
    """One image from the channels of some files, with the nuclear stain first."""
    if len({file.shape for file in files}) > 1:
        names = ", ".join(file.channels[0].path.name for file in files)
        raise SitulabError(f"The channel images differ in size: {names}. Keep only those of this section.")
    limits.check_coordinate(max(files[0].shape) * pixel_um, "The image")
    channels: dict[str, ChannelFile] = {}
    for number, channel in enumerate(channel for file in files for channel in file.channels):
        name = channel.name if channel.name not in channels else f"{channel.name} ({number + 1})"
        channels[name] = channel.model_copy(update={"name": name})
    # In a colour picture, the nuclear stain is the blue.
    listed = list(channels.values())[:: -1 if files[0].rgb else 1]
    ordered = sorted(listed, key=lambda c: not any(stain in c.name.lower() for stain in _NUCLEAR_STAINS))
    return ImageFiles(channels=ordered, shape=files[0].shape, pixel_um=pixel_um)
