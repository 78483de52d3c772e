"""Xenium bundles of versions 1 to 4. The layout is told from the files, since version strings mislead."""

import json
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from situlab.model.errors import MissingAnswer, SitulabError, reading
from situlab.model.source import OpenOptions, Source
from situlab.readers.bundle_files import member, prefixes
from situlab.readers.images import TiffFacts, describe_tiff, is_tiff, join_channels
from situlab.readers.overlays import alignment_beside, describe_overlay
from situlab.readers.table import describe_table, read_columns, read_header

FORMAT = "Xenium"
MANIFEST = "experiment.xenium"

_TABLE_ENDINGS = (".parquet", ".csv.gz", ".csv")
# The best 2D image first. The z-stack is the last resort, and is projected.
_IMAGES = {
    "morphology_mip_filepath": "morphology_mip.ome.tif",
    "morphology_focus_filepath": "morphology_focus.ome.tif",
    "morphology_filepath": "morphology.ome.tif",
}


def _find_table(folder: Path, stem: str) -> Path | None:
    return next((path for ending in _TABLE_ENDINGS if (path := member(folder, stem + ending)).is_file()), None)


def is_bundle(folder: Path) -> bool:
    marks = [MANIFEST, "cells.zarr.zip", "morphology_focus", *_IMAGES.values()]
    boundaries = (_find_table(folder, f"{part}_boundaries") for part in ("cell", "nucleus"))
    return bool(prefixes(folder)) or any((folder / mark).exists() for mark in marks) or any(boundaries)


def has_tissue(folder: Path) -> bool:
    """Whether a folder has transcripts or an image, and not just cells."""
    return bool(_find_table(folder, "transcripts")) or any(folder.glob("*morphology*"))


def _channel_number(path: Path) -> int | None:
    match = re.match(r"(?:.*morphology_focus_|ch)(\d{4})", path.name)
    return int(match[1]) if match else None


def _find_images(folder: Path, manifest: dict[str, Any]) -> list[TiffFacts]:
    named = manifest.get("images") or {}
    candidates = [member(folder, name) for key, usual in _IMAGES.items() for name in (named.get(key), usual) if name]
    # From version 2, each channel is a file of its own, and the manifest names only the first.
    for place in (*(path.parent for path in candidates), folder / "morphology_focus"):
        numbered = {_channel_number(path): path for path in sorted(place.glob("*")) if is_tiff(path)}
        if channels := sorted(number for number in numbered if number is not None):
            return [describe_tiff(numbered[number], channel=number) for number in channels]
    return next(([describe_tiff(path, channel=0)] for path in candidates if path.is_file()), [])


def _find_overlays(folder: Path) -> list[Path]:
    later = (path for path in sorted(folder.glob("[!.]*")) if re.search(r"(?i)(he|if)_image\.ome\.tiff?$", path.name))
    return [path for path in later if alignment_beside(path)]


def _read_manifest(folder: Path) -> dict[str, Any]:
    if not (path := member(folder, MANIFEST)).exists():
        return {}
    with reading(path, "a Xenium manifest"):
        return dict(json.loads(path.read_bytes()))


def run_facts(folder: Path) -> list[str]:
    """The region's name, the version and the panel, as far as a folder's manifest states them."""
    manifest = _read_manifest(folder)
    return [str(manifest[key]) for key in ("region_name", "analysis_sw_version", "panel_name") if manifest.get(key)]


def stained_cells(folder: Path) -> pa.Array | bool | None:
    """The ids of the cells that were drawn from stains; or else whether all were; or None if nothing says."""
    path = _find_table(folder, "cells")
    names, layout = read_header(path) if path else ([], None)
    types = {"cell_id": pa.string(), "segmentation_method": pa.string()}
    if path and types.keys() <= set(names):
        with reading(path, "a table of cells"):
            table = pa.Table.from_batches(read_columns(path, layout, types), pa.schema(types))
            # "Segmented by boundary stain (…)" and "… by interior stain (…)", against "… by nucleus expansion of …".
            stained = pc.match_substring(table["segmentation_method"], "stain", ignore_case=True)
            return table["cell_id"].filter(stained).combine_chunks()
    manifest = _read_manifest(folder)
    if isinstance(share := manifest.get("segmented_cell_stain_frac"), int | float):
        return share >= 0.5
    return True if manifest.get("segmentation_stain") else None


def describe_bundle(folder: Path, options: OpenOptions) -> Source:
    """Describe a bundle. Any of its files may be missing, as long as transcripts or an image remain."""
    manifest = _read_manifest(folder)
    with reading(folder / MANIFEST, "a Xenium manifest"):
        stated = float(manifest["pixel_size"]) if manifest.get("pixel_size") else None
    table_path = _find_table(folder, "transcripts")
    images = [describe_tiff(options.image)] if options.image else _find_images(folder, manifest)
    if not table_path and not images:
        raise SitulabError(
            f"{folder} is a Xenium bundle with no transcripts.parquet (or transcripts.csv.gz) and no morphology "
            "image. Copy the whole output folder."
        )
    sizes = {
        "you": options.pixel_size_um,
        MANIFEST: stated,
        "the image": images[0].pixel_um if images else None,
    }
    if options.image:  # The manifest describes the bundle's own images.
        del sizes[MANIFEST]
    size_from = next((origin for origin, size in sizes.items() if size), None)
    pixel_um = sizes[size_from] if size_from else None
    if images and not pixel_um:
        raise MissingAnswer(
            f"The pixel size of the image in {folder} is unknown. Give it in µm (--pixel-size).",
            "pixel_size_um",
        )
    if options.units == "px":
        raise SitulabError("A Xenium bundle's coordinates are in µm, not pixels. Leave the units out.")
    notes = [] if images else ["The bundle has no morphology image."]
    notes += [] if table_path else ["The bundle has no transcripts.parquet or transcripts.csv.gz."]
    overlays = []
    for image in _find_overlays(folder) if pixel_um else []:
        try:
            overlays.append(describe_overlay(image, None, pixel_um))
        except SitulabError as error:  # Nothing is computed from an overlay.
            notes.append(f"An overlay is not shown. {error}")
    vendor = {
        "masks": path if (path := member(folder, "cells.zarr.zip")).is_file() else None,
        "cells": _find_table(folder, "cell_boundaries"),
        "nuclei": _find_table(folder, "nucleus_boundaries"),
    }
    return Source(
        name=folder.name,
        path=folder,
        format=FORMAT,
        options=options,
        table=describe_table(table_path, options.columns)[0] if table_path else None,
        image=join_channels(images, pixel_um) if images and pixel_um else None,
        overlays=overlays,
        vendor={role: file for role, file in vendor.items() if file},
        pixel_size_um=pixel_um,
        pixel_size_from=size_from,
        notes=notes,
    )
