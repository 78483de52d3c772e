"""Assignment beside proseg, which must be on PATH. Both get the same nuclei and the same cores.

python benchmarks/proseg.py SECTION OUT --scorer ../shared/score.py

Each program's time is that of one command, from reading the table to writing the assignments. Where the vendor gives no
nuclei, ours includes finding them, and proseg's does not. Run any assignment once before, so that numba's cache is
filled.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from measure import SITULAB, measure

import situlab


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("section", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--scorer", type=Path, required=True)
    arguments = parser.parse_args()
    section, out, scorer = (path.resolve() for path in (arguments.section, arguments.out, arguments.scorer))
    cores = len(os.sched_getaffinity(0))
    proseg = shutil.which("proseg") or sys.exit("proseg is not on PATH. Install it with: cargo install --locked proseg")
    out.mkdir(parents=True)
    os.chdir(out)  # proseg leaves files in the working folder.

    def export(name):
        return measure(
            *SITULAB, "export", out / "work", "--from", name, "--to", "transcripts", "-o", out / f"{name}.parquet"
        )

    figures = {"assign": measure(*SITULAB, "segment", "assign", section, "-w", out / "work", "--workers", cores)}
    print(f"Exporting assign's labels takes {export('assign')[0]:.1f} s more")

    nuclei = "nuclei" if "nuclei" in situlab.open_section(out / "work").segmentations else "vendor-nuclei"
    export(nuclei)
    table = pd.read_parquet(out / f"{nuclei}.parquet").drop(columns="cell_id", errors="ignore")
    flat = "z_um" not in table
    table.assign(z_um=table.get("z_um", np.float32(0))).to_csv(out / "input.csv", index=False)
    del table
    figures["proseg"] = measure(
        proseg,
        out / "input.csv",
        "--gene-column",
        "gene",
        "--transcript-id-column",
        "transcript_id",
        "-x",
        "x_um",
        "-y",
        "y_um",
        "-z",
        "z_um",
        "--cell-id-column",
        "label",
        "--cell-id-unassigned",
        "0",
        "--nthreads",
        cores,
        "--output-spatialdata",
        out / "proseg.zarr",
        *(["--ignore-z-coord"] if flat else []),
    )
    situlab.run_method(situlab.open_section(out / "work"), situlab.Import(file=out / "proseg.zarr"), "proseg")
    export("proseg")
    for name, (seconds, peak) in figures.items():
        scores = subprocess.check_output([sys.executable, scorer, section, out / f"{name}.parquet"], text=True)
        print(f"{name}: {seconds:.1f} s, {peak:.2f} GB, {scores.strip()}")
    print(f"assign is {figures['proseg'][0] / figures['assign'][0]:.1f} times as fast, on {cores} cores")


if __name__ == "__main__":
    main()
