"""Object F1 of the nucleus detector, at an overlap of one half, on DAPI of mouse organs.

python benchmarks/nuclei.py ../shared liver heart

The images have no pixel size. Each is given the one that makes its typical nucleus 6.5 µm wide, and then 13 µm.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from weights import add_weights_option, use_weights

import situlab
from situlab.numerics.raster import fill_outlines

WIDTHS_UM = (6.5, 13)


def count_matches(found, truth):
    """How many objects overlap a true one by more than half of their union, how many were found, and are true."""
    pairs, shared = np.unique(np.column_stack([found.ravel(), truth.ravel()]), axis=0, return_counts=True)
    union = np.bincount(found.ravel())[pairs[:, 0]] + np.bincount(truth.ravel())[pairs[:, 1]] - shared
    matched = (shared > union / 2) & pairs.all(axis=1)
    return np.array([matched.sum(), len(np.unique(found[found > 0])), len(np.unique(truth[truth > 0]))])


def detect(path, width_um):
    truth = tifffile.imread(path, key=1)
    areas = np.unique(truth[truth > 0], return_counts=True)[1]
    pixel_um = width_um / (2 * np.sqrt(np.median(areas) / np.pi))
    with tempfile.TemporaryDirectory() as folder:
        tifffile.imwrite(Path(folder, "dapi.tif"), tifffile.imread(path, key=0))
        work = situlab.open_section(Path(folder, "dapi.tif"), Path(folder, "work"), pixel_size_um=pixel_um)
        grid = work.section.image.grid
        outlines = situlab.run_method(work, situlab.Nuclei()).outlines(grid.box)
    return count_matches(fill_outlines(outlines, grid), truth)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shared", type=Path)
    parser.add_argument("organs", nargs="+")
    add_weights_option(parser)
    arguments = parser.parse_args()
    use_weights(arguments.weights)
    for organ in arguments.organs:
        paths = sorted((arguments.shared / "data/nuclei/organs").glob(f"*-{organ}_*.tif"))
        for width_um in WIDTHS_UM:
            matched, found, true = sum(detect(path, width_um) for path in paths)
            print(f"{organ} at {width_um} µm: F1 {2 * matched / (found + true):.3f}, {found} found of {true}")


if __name__ == "__main__":
    main()
