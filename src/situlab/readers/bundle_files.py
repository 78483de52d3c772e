"""The files of a Xenium bundle, whose names an archive such as GEO starts with the sample's."""

import re
from pathlib import Path

from situlab.model.errors import SitulabError

_TELLING = re.compile(
    r"([^.].*[_.-])?"
    r"(experiment\.xenium|cell_feature_matrix\.h5|cells\.zarr\.zip|morphology(_mip|_focus)?\.ome\.tif|"
    r"nucleus_boundaries\.(parquet|csv|csv\.gz))"
)


def prefixes(folder: Path) -> list[str]:
    """What the names of each bundle's files in a folder start with."""
    matches = (_TELLING.fullmatch(file.name) for file in folder.glob("*"))
    return sorted({match[1] or "" for match in matches if match})


def member(folder: Path, name: str) -> Path:
    """Where the bundle in a folder has the file of some usual name, if it has one."""
    found = [] if (folder / name).exists() else prefixes(folder)
    if not found or "" in found:
        return folder / name
    if len(found) > 1:
        raise SitulabError(
            f"{folder} holds the files of {len(found)} samples: {', '.join(found[:6])}. Put each in its own folder."
        )
    return folder / (found[0] + name)
