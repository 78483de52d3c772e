"""The methods paragraph, the record of every result, and the references. All come from the provenance."""

from importlib.metadata import version
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from situlab.model.method import Method
from situlab.model.results import Origin
from situlab.model.source import MIN_QV
from situlab.pipeline.assessing import assessment_of
from situlab.pipeline.registry import CELL_METHODS, MAPPERS, SAMPLERS, SEGMENTERS
from situlab.pipeline.report.blocks import Listing, Part, quoted
from situlab.pipeline.report.citations import DESCRIPTIONS, Description, Paper
from situlab.pipeline.report.scene import Scene
from situlab.store.results import Result
from situlab.store.workspace import Workspace

METHODS: dict[str, type[Method]] = {**SEGMENTERS, **MAPPERS, **CELL_METHODS, **SAMPLERS}

_MOST_RESULTS = 500
_LONGEST_VALUE = 80


def _value(value: Any) -> str:
    """A file goes by its name alone, whichever system it was on."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, str):
        paths = (kind(value) for kind in (PurePosixPath, PureWindowsPath))
        value = next((path.name for path in paths if path.is_absolute()), value)
    text = "automatic" if value is None else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def _main_settings(origin: Origin) -> list[str]:
    """The seed, the parameters that a form shows, and any other that is not at its default."""
    method, words = METHODS.get(origin.method), []
    for parameter in method.parameters() if method else ():
        value = origin.parameters.get(parameter.name)
        usual = parameter.advanced and value == parameter.default and parameter.name != "seed"
        unset = value is None or (value in (False, "none") and value == parameter.default and value != 0)
        named = (origin.method, parameter.name, str(value)) in DESCRIPTIONS
        if not (usual or unset or named or parameter.name == "wait" or value is parameter.default is False):
            label = parameter.label if parameter.label[1:2].isupper() else parameter.label.lower()
            words.append(f"{label} {_value(value)} {parameter.unit}".strip())
    return words


def _descriptions(origin: Origin) -> list[Description]:
    unknown = Description(f"The method “{origin.method}” was applied")
    keys = ((origin.method, name, str(value)) for name, value in origin.parameters.items())
    return [DESCRIPTIONS.get(origin.method, unknown), *(DESCRIPTIONS[key] for key in keys if key in DESCRIPTIONS)]


def _cited(description: Description) -> str:
    papers = "; ".join(paper.short for paper in description.papers)
    return f"{description.words} ({papers})" if papers else description.words


def _parents(work: Workspace, origin: Origin) -> list[str]:
    names = {identifier: name for name, identifier in work.manifest.names.items()} if origin.parents else {}
    return [names.get(parent, "a result since replaced") for parent in origin.parents.values()]


def _input_sentences(work: Workspace) -> list[str]:
    source, dropped = work.source, work.transcripts.census.dropped
    made_with = sorted({r.provenance.versions["situlab"] for r in work.results(Result).values()})
    sentences = [f"The section “{source.name}” was analysed with situlab {', '.join(made_with) or version('situlab')}."]
    if n_usable := len(work.transcripts):
        reasons = {"control": "control probes", "low_quality": f"calls with a quality value under {MIN_QV:g}"}
        apart = " and ".join(words for reason, words in reasons.items() if dropped.get(reason))
        sentences.append(
            f"Of {work.transcripts.census.n_rows:,} detections, {n_usable:,} transcripts of "
            f"{len(work.transcripts.genes):,} genes were used" + f", without {apart}" * bool(apart) + "."
        )
    if source.table and source.table.transform:
        matrix = ", ".join(f"{value:g}" for value in source.table.transform)
        sentences.append(f"Transcripts were moved onto the image by the affine transform ({matrix}).")
    return sentences


def _paragraph(work: Workspace) -> str:
    """A sentence for each method and its settings, however many results were made with them."""
    steps: dict[str, list[Result]] = {}
    for result in work.results(Result).values():
        origin = result.provenance.origin
        words = ", ".join(map(_cited, _descriptions(origin)))
        if settings := _main_settings(origin):
            words += f", with {', '.join(settings)}"
        steps.setdefault(words, []).append(result)
    sentences = _input_sentences(work)
    for words, results in steps.items():
        parents = _parents(work, results[0].provenance.origin) if len(results) == 1 else []
        made = quoted(result.name for result in results) + (f", from {quoted(parents)}" if parents else "")
        sentences.append(f"{words} ({made}).")
    scored = (assessment_of(work, cells) for cells in work.segmentations.values())
    if (used := work.manifest.reference) and any(a and a.provenance.origin.parameters["reference"] for a in scored):
        sentences.append(
            f"The reference for scoring was {_value(str(used.path))}, with the types in “{used.label_key}”."
        )
    if renamed := [r.name for r in work.results(Result).values() if r.classes != r.first_classes]:
        sentences.append(f"Classes of {quoted(renamed)} were renamed or merged afterwards.")
    return " ".join(sentences)


def _record(work: Workspace) -> Listing:
    rows = []
    for name, result in work.results(Result).items():
        origin = result.provenance.origin
        settings = ", ".join(f"{key} = {_value(value)}" for key, value in origin.parameters.items())
        made = f"{result.provenance.created:%Y-%m-%d}"
        rows.append((name, origin.method, ", ".join(_parents(work, origin)), settings, made))
    return Listing(("Result", "Method", "From", "Parameters and seeds", "Made"), rows, (4,), most_rows=_MOST_RESULTS)


def _versions(work: Workspace) -> list[str]:
    """A line for each set of versions. Where there are several, each names its results."""
    sets: dict[str, list[str]] = {}
    for name, result in work.results(Result).items():
        sets.setdefault(", ".join(map(" ".join, result.provenance.versions.items())), []).append(name)
    return [f"{listed}{f', for {quoted(names)}' * (len(sets) > 1)}." for listed, names in sets.items()]


def method_parts(scene: Scene) -> list[Part]:
    work = scene.work
    origins = [result.provenance.origin for result in work.results(Result).values()]
    papers: set[Paper] = {paper for origin in origins for said in _descriptions(origin) for paper in said.papers}
    parts = [Part(text=[_paragraph(work)])]
    if origins:
        parts += [Part("Every result", tables=[_record(work)]), Part("Software", text=_versions(work))]
    if papers:
        note = "“After” a method means situlab's own implementation of it, which may depart from the paper."
        points = [f"{paper.authors} ({paper.year}). {paper.title}." for paper in sorted(papers)]
        parts.append(Part("References", text=[note], points=points))
    return parts
