"""Recipes: a list of segmentations and how to score them, as a TOML file."""

import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w
from pydantic import ValidationError

from situlab.engine.schedule import Compute
from situlab.model.errors import Cancelled, SitulabError, explain, reading
from situlab.model.method import NO_PARENT, Segmenter
from situlab.model.monitor import Monitor
from situlab.model.source import OpenOptions
from situlab.pipeline.judging import load_reference
from situlab.pipeline.opening import open_section
from situlab.pipeline.registry import SEGMENTERS
from situlab.pipeline.running import run_method
from situlab.pipeline.scoring import score_segmentations
from situlab.pipeline.vendor import VENDOR_NUCLEI
from situlab.segment.assign import Assign
from situlab.store.files import write_text
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import ReferenceFile, Workspace

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Recipe:
    """Segmentations by name, in the order that they run, and the reference that scores them."""

    steps: dict[str, Segmenter]
    reference: ReferenceFile | None = None

    def save(self, path: str | Path) -> None:
        content: dict[str, Any] = {"score": self.reference.model_dump(mode="json")} if self.reference else {}
        text = tomli_w.dumps(content)
        for name, method in self.steps.items():
            values = {"name": name, "method": method.name} | method.model_dump(mode="json", exclude_none=True)
            text += f"\n[[segment]]\n{tomli_w.dumps(values)}"
        write_text(Path(path), text.lstrip())


def default_recipe(work: Workspace) -> Recipe:
    """Assignment, from the vendor's nuclei or else detected ones, or from none if the section has no image."""
    has_nuclei = work.source.image or {VENDOR_NUCLEI, "nuclei"} & work.segmentations.keys()
    return Recipe({Assign.name: Assign() if has_nuclei else Assign(nuclei=NO_PARENT)})


def _parse_step(values: dict[str, Any], folder: Path) -> tuple[str, Segmenter]:
    method = str(values.pop("method", "")).strip().lower()
    if method not in SEGMENTERS:
        raise SitulabError(f"Each [[segment]] needs a method, one of: {', '.join(SEGMENTERS)}. Found {method!r}.")
    name = str(values.pop("name", method))
    if unknown := values.keys() - SEGMENTERS[method].model_fields.keys():
        known = ", ".join(SEGMENTERS[method].model_fields)
        raise SitulabError(f"`{method}` has no parameter {min(unknown)!r}. It has: {known}.")
    for parameter in SEGMENTERS[method].parameters():
        if parameter.type is Path and parameter.name in values:
            values[parameter.name] = folder / str(values[parameter.name])
    return name, SEGMENTERS[method](**values)


def load_recipe(path: str | Path) -> Recipe:
    """Read and check a recipe's file, or "paper", which ships. Paths in it start from its own folder."""
    shipped = {file.stem: file for file in Path(__file__).with_name("recipes").glob("*.toml")}
    path = shipped.get(str(path)) or Path(path).resolve()
    with reading(path, "a TOML recipe"):
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    tables = content.get("segment", [])
    try:
        if unknown := content.keys() - {"segment", "score"}:
            raise SitulabError(f"A recipe has [[segment]] tables and a [score] table, but not {min(unknown)!r}.")
        if not tables or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise SitulabError("A recipe needs at least one [[segment]] table, in double brackets.")
        steps = dict(_parse_step(table, path.parent) for table in tables)
        if len(steps) < len(tables):
            raise SitulabError("Two of its segmentations have the same name. Give each its own.")
        reference = ReferenceFile.model_validate(content["score"]) if "score" in content else None
    except (SitulabError, ValidationError) as error:
        raise SitulabError(f"{path}: {explain(error)}") from error
    return Recipe(steps, reference and reference.model_copy(update={"path": path.parent / reference.path}))


def recipe_for(work: Workspace, name: str, method: Segmenter) -> Recipe:
    """The recipe that runs `method` as `name`, after the stored segmentations that it builds on."""
    steps: dict[str, Segmenter] = {}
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

    def add(name: str, method: Segmenter) -> None:
        for role in method.parent_roles():
            parent = getattr(method, role)
            if parent is None and VENDOR_NUCLEI not in work.segmentations and "nuclei" in work.segmentations:
                parent = "nuclei"
            if parent not in (None, NO_PARENT):
                add_stored(work.get(parent, Segmentation))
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
    recipe = recipe or default_recipe(work)
    if recipe.reference and not reference:
        reference, label_key = recipe.reference.path, label_key or recipe.reference.label_key
    load_reference(work, reference, label_key)  # A bad one should fail now, and not after an hour's work.
    for name, method in recipe.steps.items():
        if before_step and name not in work.segmentations:
            before_step(work, method)
        run_method(work, method, name, replace=replace, compute=compute, monitor=monitor)
    return score_segmentations(work, reference, label_key, compute=compute, monitor=monitor)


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
