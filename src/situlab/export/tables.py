"""Tables as CSV, and figures as PNG or SVG."""

from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from situlab.export.transcripts import as_spreadsheet_text
from situlab.model.errors import SitulabError
from situlab.store.files import atomic
from situlab.store.guard import check_not_input, check_overwrite

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def check_new(path: Path, endings: tuple[str, ...], *, overwrite: bool) -> None:
    if path.suffix.lower() not in endings:
        raise SitulabError(f"End the name {path.name} with {' or '.join(endings)}.")
    check_not_input(path)
    check_overwrite(path, overwrite=overwrite and not path.is_dir())


def save_table(table: "pd.DataFrame", path: str | Path, *, overwrite: bool = False) -> None:
    """Write a table with its index as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    check_new(path := Path(path), (".csv",), overwrite=overwrite)
    table = table.reset_index()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        words = pa.array(table[name].astype(object), pa.string(), from_pandas=True)
        table[name] = as_spreadsheet_text(words).to_pylist()
    with atomic(path) as draft:
        table.to_csv(draft, index=False, header=as_spreadsheet_text(pa.array(map(str, table), pa.string())).to_pylist())


def save_figure(figure: "Figure", path: str | Path, *, overwrite: bool = False) -> None:
    """Write a figure as PNG or SVG."""
    check_new(path := Path(path), (".png", ".svg"), overwrite=overwrite)
    with atomic(path) as draft:
        figure.savefig(draft, dpi=200)
