"""Recipes: a list of methods, and how to score their cells, as a TOML file."""

import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w
from pydantic import ValidationError

from situlab.cells.cluster import Cluster
from situlab.engine.schedule import Compute
from situlab.maps.ssam import Ssam
from situlab.model.cells import CellMethod
from situlab.model.errors import Cancelled, SitulabError, explain, reading
from situlab.model.method import NO_PARENT, Mapper, Method, Segmenter
from situlab.model.monitor import Monitor
from situlab.model.source import OpenOptions
from situlab.pipeline.cells import run_cells
from situlab.pipeline.judging import load_reference
from situlab.pipeline.mapping import run_map
from situlab.pipeline.opening import open_section
from situlab.pipeline.registry import CELL_METHODS, MAPPERS, SAMPLERS, SEGMENTERS
from situlab.pipeline.running import run_method
from situlab.pipeline.scoring import score_segmentations
from situlab.pipeline.vendor import VENDOR_NUCLEI
from situlab.segment.assign import Assign
from situlab.store.files import write_text
from situlab.store.manifest import ReferenceFile
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

# The methods of each kind of table, in the order that the kinds run.
_TABLES: dict[str, Mapping[str, type[Method]]] = {
    "segment": SEGMENTERS,
    "cells": CELL_METHODS,
    "sketch": SAMPLERS,
    "map": MAPPERS,
}


@dataclass(frozen=True)
class Recipe:
    """Methods by the names of their results, in the order that they run; and the reference that scores the cells."""

    steps: dict[str, Method]
    reference: ReferenceFile | None = None

    def save(self, path: str | Path) -> None:
        content: dict[str, Any] = {"score": self.reference.model_dump(mode="json")} if self.reference else {}
        text = tomli_w.dumps(content)
        for name, method in self.steps.items():
            values = {"name": name, "method": method.name} | method.model_dump(mode="json", exclude_none=True)
            table = next(table for table, kinds in _TABLES.items() if type(method) in kinds.values())
            text += f"\n[[{table}]]\n{tomli_w.dumps(values)}"
        write_text(Path(path), text.lstrip())


def default_recipe(work: Workspace) -> Recipe:
    """Assignment, from the vendor's nuclei or else detected ones, or from none if there is no image; and clusters."""
    has_nuclei = work.source.image or {VENDOR_NUCLEI, "nuclei"} & work.segmentations.keys()
    return Recipe({Assign.name: Assign() if has_nuclei else Assign(nuclei=NO_PARENT), Cluster.column: Cluster()})


def _parse_step(table: str, values: dict[str, Any], folder: Path) -> tuple[str, Method]:
    method, kinds = str(values.pop("method", "")).strip().lower(), _TABLES[table]
    if method not in kinds:
        raise SitulabError(f"Each [[{table}]] needs a method, one of: {', '.join(kinds)}. Found {method!r}.")
    name = str(values.pop("name", getattr(kinds[method], "column", method)))
    if unknown := values.keys() - kinds[method].model_fields.keys():
        known = ", ".join(kinds[method].model_fields)
        raise SitulabError(f"`{method}` has no parameter {min(unknown)!r}. It has: {known}.")
    for parameter in kinds[method].parameters():
        if parameter.type is Path and parameter.name in values:
            values[parameter.name] = folder / str(values[parameter.name])
    return name, kinds[method](**values)


def load_recipe(path: str | Path) -> Recipe:
    """Read and check a recipe's file, or "paper", which ships. Paths in it start from its own folder."""
    shipped = {file.stem: file for file in Path(__file__).with_name("recipes").glob("*.toml")}
    path = shipped.get(str(path)) or Path(path).resolve()
    with reading(path, "a TOML recipe"):
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    lists = {table: content[table] for table in _TABLES if table in content}
    known = ", ".join(f"[[{table}]]" for table in _TABLES)
    try:
        if unknown := content.keys() - {*_TABLES, "score"}:
            raise SitulabError(f"A recipe has the tables {known} and [score], but not {min(unknown)!r}.")
        listed = all(isinstance(rows, list) and all(isinstance(row, dict) for row in rows) for rows in lists.values())
        if not listed or not any(lists.values()):
            raise SitulabError(f"A recipe needs at least one of the tables {known}, in double brackets.")
        steps = dict(_parse_step(table, values, path.parent) for table, rows in lists.items() for values in rows)
        if len(steps) < sum(map(len, lists.values())):
            raise SitulabError("Two of its steps have the same name. Give each its own.")
        reference = ReferenceFile.model_validate(content["score"]) if "score" in content else None
    except (SitulabError, ValidationError) as error:
        raise SitulabError(f"{path}: {explain(error)}") from error
    return Recipe(steps, reference and reference.model_copy(update={"path": path.parent / reference.path}))


def recipe_for(work: Workspace, name: str, method: Method) -> Recipe:
    """The recipe that runs `method` as `name`, after the stored segmentations that it builds on."""
    steps: dict[str, Method] = {}
    by_id = {cells.id: cells for cells in work.segmentations.values()}

    def add_stored(cells: Segmentation) -> None:
        origin = cells.provenance.origin
        if origin.method not in SEGMENTERS:  # The vendor's, which every section brings itself.
            return
        values = dict(origin.parameters)
        for role in SEGMENTERS[origin.method].parent_roles():
            if role in origin.parents and origin.parents[role] not in by_id:
                raise SitulabError(
                    f"The {role} that {cells.name!r} was made from have been replaced. Run it again first."
                )
            values[role] = by_id[origin.parents[role]].name if role in origin.parents else NO_PARENT
        add(cells.name, SEGMENTERS[origin.method](**values))

    def add(name: str, method: Method) -> None:
        for role in method.parent_roles():
            parent = getattr(method, role)
            if parent is None and VENDOR_NUCLEI not in work.segmentations and "nuclei" in work.segmentations:
                parent = "nuclei"
            if parent not in (None, NO_PARENT):
                add_stored(work.get(parent, Segmentation))
        if isinstance(method, Ssam) and method.cells != NO_PARENT:
            for kept in work.annotations(work.get(method.cells, Segmentation)):
                origin, column = kept.provenance.origin, kept.table.columns[0]
                if origin.method in CELL_METHODS and column == (method.label_key or Cluster.column):
                    steps[column] = CELL_METHODS[origin.method](**origin.parameters)
        steps[name] = method

    add(name, method)
    return Recipe(steps, work.manifest.reference)


def run_recipe(
    work: Workspace,
    recipe: Recipe | None = None,
    *,
    reference: str | Path | None = None,
    label_key: str | None = None,
    replace: bool = False,
    before_step: Callable[[Workspace, Segmenter], object] | None = None,
    compute: Compute | None = None,
    monitor: Monitor | None = None,
) -> "pd.DataFrame":
    """Run a recipe, by default `default_recipe`, and return the scores. `reference` overrides the recipe's."""
    import pandas as pd

    recipe = recipe or default_recipe(work)
    if recipe.reference and not reference:
        reference, label_key = recipe.reference.path, label_key or recipe.reference.label_key
    load_reference(work, reference, label_key)  # A bad one should fail now, and not after an hour's work.
    for name, method in recipe.steps.items():
        if isinstance(method, Segmenter):
            if before_step and name not in work.segmentations:
                before_step(work, method)
            run_method(work, method, name, replace=replace, compute=compute, monitor=monitor)
    # Scoring comes before the other steps, which may use the types that it gives.
    scores = pd.DataFrame()
    last = next((name for name, method in reversed(recipe.steps.items()) if isinstance(method, Segmenter)), None)
    if last or (work.segmentations and len(work.transcripts)):
        scores = score_segmentations(work, reference, label_key, compute=compute, monitor=monitor)
    for name, method in recipe.steps.items():
        if isinstance(method, CellMethod):
            run_cells(work, method, last, name, replace=replace, monitor=monitor)
        elif isinstance(method, Mapper):
            run_map(work, method, name, replace=replace, compute=compute, monitor=monitor)
    return scores


@dataclass(frozen=True)
class Outcome:
    """How one section of several fared: its scores, or the error that stopped it."""

    data: str
    workspace: Path | None
    scores: "pd.DataFrame | None" = None
    error: Exception | None = None


def _folder_names(sections: Sequence[str | Path]) -> list[str]:
    """For each section, as many of the last parts of its path as tell all of them apart."""
    parts = [Path(data).resolve().parts[1:] for data in sections]
    for depth in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["_".join(path[-depth:]) for path in parts])) == len(names):
            return names
    raise SitulabError("One section is named twice. Name each once.")


def run_sections(
    sections: Sequence[str | Path],
    workspace: str | Path | None = None,
    recipe: Recipe | None = None,
    *,
    options: OpenOptions | None = None,
    compute: Compute | None = None,
    monitor: Monitor | None = None,
    **settings: Any,
) -> Iterator[Outcome]:
    """Open each section and run a recipe on it, with the `settings` of `run_recipe`. A failure stops only its own.

    With several sections, each gets a folder of its own name in `workspace`.
    """
    told = (options or OpenOptions()).model_dump()
    for data, name in zip(sections, _folder_names(sections), strict=True):
        folder = Path(workspace, name if len(sections) > 1 else "") if workspace else None
        try:
            work = open_section(data, folder, **told, compute=compute, monitor=monitor)
            scores = run_recipe(work, recipe, **settings, compute=compute, monitor=monitor)
        except Cancelled:
            raise
        except Exception as error:
            yield Outcome(str(data), folder, error=error)
        else:
            yield Outcome(str(data), work.path, scores)
