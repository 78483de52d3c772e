"""`situlab classes` and `situlab overlaps`, which read a map."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from situlab.cli.options import NOWHERE, Json, LabelKey, Saving, Work, open_workspace
from situlab.cli.output import print_json, progress
from situlab.model.errors import SitulabError


def classes(
    work: Work,
    /,
    *,
    name: Annotated[str, Parameter(name="--from", help="A map of classes.")],
    reference: Annotated[Path | None, Parameter(help="Name the classes after an h5ad's types, or a table's.")] = None,
    cells: Annotated[str | None, Parameter(help="Name the classes after a segmentation's types.")] = None,
    label_key: LabelKey = None,
    rename: Annotated[list[str] | None, Parameter(help="LABEL=NAME. Classes that get one name merge.")] = None,
    reset: Annotated[bool, Parameter(help="First undo all naming and merging.")] = False,
    signatures: Annotated[bool, Parameter(help="Give each gene's share in each class instead.")] = False,
    json: Json = False,
    saving: Saving = NOWHERE,
) -> None:
    """List, name and merge the classes of a map. The plot is a heat map of their genes."""
    from situlab.pipeline.classes import class_table, name_classes, signature_table

    saving.check()
    with progress() as monitor:
        opened = open_workspace(work, monitor)
        if reset:
            opened.reset_classes(name)
        labels = {str(label): now for label, now in enumerate(opened[name].classes, 1)}
        if rename:
            pairs = [text.partition("=") for text in rename]
            if not all(equals for _, equals, _ in pairs):
                raise SitulabError("Write each new name as LABEL=NAME, such as --rename 3=Tumour.")
            opened.rename_classes(name, {labels.get(old.strip(), old.strip()): new for old, _, new in pairs})
        if reference or cells or label_key:
            name_classes(opened, name, reference, label_key, cells=cells, monitor=monitor)
        shares = signature_table(opened, name)
        table = shares if signatures else class_table(opened, name, monitor=monitor)
    saving.save(table, plotted=shares)
    if json:
        print_json(table.to_dict("index"))
    else:
        print(table.to_string(float_format="{:.3g}".format))


def overlaps(
    work: Work,
    /,
    *,
    name: Annotated[str, Parameter(name="--from", help="A coherence map.")] = "coherence",
    cells: Annotated[str | None, Parameter(help="The cells to give a mean. By default the newest.")] = None,
    json: Json = False,
    saving: Saving = NOWHERE,
) -> None:
    """List the places where cells probably lie on one another, worst first."""
    from situlab.pipeline.overlaps import find_overlaps

    saving.check()
    with progress() as monitor:
        found = find_overlaps(open_workspace(work, monitor), name, cells=cells, monitor=monitor)
    saving.save(found.places)
    if json:
        print_json(
            {"n_nuclei": found.n_nuclei, "low_share": found.low_share, "places": found.places.to_dict("records")}
        )
    else:
        print(found, found.places.head(20).round(2), sep="\n")
