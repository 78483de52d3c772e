"""The map from imported cells to the ids that Xenium Ranger gives them."""

from pathlib import Path
from typing import TYPE_CHECKING

from situlab.model.errors import SitulabError, reading
from situlab.readers.text import read_whole

if TYPE_CHECKING:
    import pandas as pd

XENIUM_ID = r"[a-p]{8}-\d+"

_NAME = "cell_id_map.csv.gz"


def find_id_map(path: Path) -> Path:
    """The file itself, or the one in Ranger's output folder."""
    if not path.is_dir():
        return path
    if found := next((file for file in (path / _NAME, path / "outs" / _NAME) if file.is_file()), None):
        return found
    raise SitulabError(f"{path} has no {_NAME}, which Xenium Ranger writes from version 4. Name the folder that has.")


def read_id_map(path: Path) -> "pd.Series":
    """Ranger's new ids, by the imported ones. Cells that it gave none are left out.

    Headers vary, so the new ids are told by their form, and the imported ones are the column before them.
    """
    with reading(path, "Xenium Ranger's id map"):
        cells = read_whole(path)
    is_id = cells.apply(lambda column: column.str.fullmatch(XENIUM_ID))
    new = next((n for n in range(1, cells.shape[1]) if is_id.iloc[:, n].any()), None)
    if new is None:
        raise SitulabError(
            f"{path} is not Xenium Ranger's id map, whose second column has ids like aaaajpeb-1. Name its {_NAME}."
        )
    start = int(is_id.iloc[:, new].argmax())
    imported, ids = cells.iloc[start:, new - 1], cells.iloc[start:, new]
    imported, ids = imported[ids != ""], ids[ids != ""]
    if (faulty := ~ids.str.fullmatch(XENIUM_ID) | ids.duplicated() | imported.duplicated()).any():
        raise SitulabError(
            f"{path} does not give each cell one new id: see the row of {imported[faulty].iloc[0]!r}. "
            "Use the file as Xenium Ranger wrote it."
        )
    return ids.set_axis(imported.to_numpy())
