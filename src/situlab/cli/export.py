"""`situlab export`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from situlab.cli.options import Work, open_workspace
from situlab.cli.output import progress


def export(
    work: Work,
    /,
    *,
    name: Annotated[str, Parameter(name="--from", help="The result to write.")],
    to: Annotated[str, Parameter(help="One of h5ad, csv, transcripts, tiff, zarr and geojson.")],
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="The file to write.")],
    column: Annotated[str | None, Parameter(help="For an image of cells: the column to show, not labels.")] = None,
    overwrite: Annotated[bool, Parameter(help="Replace the file if it exists.")] = False,
) -> None:
    """Write a result in another program's format."""
    from situlab.pipeline.exporting import export_result

    with progress() as monitor:
        path = export_result(
            open_workspace(work, monitor),
            name,
            output,
            to=to.lower(),
            column=column,
            overwrite=overwrite,
            monitor=monitor,
        )
    print(path)
