"""Cell groups for Xenium Explorer."""

from pathlib import Path

import numpy as np
import pandas as pd

from situlab.export.cell_columns import Classes
from situlab.export.tables import save_table


def write_groups(path: Path, classes: Classes, ids: pd.Series) -> int:
    """Write the cells that have a class, and return how many. `ids` has the bundle's id of some cells, by label."""
    numbers = classes.numbers[ids.index.to_numpy()].astype(int)
    rows = numbers[numbers > 0] - 1
    colours = np.array(["#{:02x}{:02x}{:02x}".format(*rgb) for rgb in classes.rgb], object)
    columns = {"group": np.array(classes.names, object)[rows], "color": colours[rows]}
    save_table(pd.DataFrame(columns, pd.Index(ids.to_numpy()[numbers > 0], name="cell_id")), path)
    return len(rows)
