"""`situlab regions`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from situlab.cli.options import Json, Replace, Work, open_workspace
from situlab.cli.output import print_json, progress
from situlab.pipeline.regions import import_regions, region_table
from situlab.store.workspace import Workspace

app = App(name="regions", help="Import and list a section's named regions.")

Name = Annotated[str, Parameter(help="The name that the regions are kept under.")]


def _print(work: Workspace, name: str, *, json: bool = False) -> None:
    table = region_table(work, name)
    if json:
        print_json(table.to_dict("index"))
    else:
        print(table.to_string(float_format="{:.4g}".format))


@app.command(name="import")
def import_(
    work: Work,
    file: Annotated[Path, Parameter(help="Xenium Explorer's selections as CSV, or annotations as GeoJSON.")],
    /,
    *,
    name: Name = "regions",
    units: Annotated[Literal["um", "px"] | None, Parameter(help="The file's unit, if it does not say.")] = None,
    replace: Replace = False,
) -> None:
    """Keep regions that were drawn in another program."""
    with progress() as monitor:
        opened = open_workspace(work, monitor)
        import_regions(opened, file, name, units=units, replace=replace)
    _print(opened, name)


@app.command(name="list")
def list_(work: Work, /, *, name: Name = "regions", json: Json = False) -> None:
    """List the regions."""
    with progress() as monitor:
        opened = open_workspace(work, monitor)
    _print(opened, name, json=json)
