"""What a workspace's results are, for a person to read."""

from typing import TYPE_CHECKING

from situlab.model.results import BY_HAND, GIVEN
from situlab.store.results import Result
from situlab.store.segmentation import Segmentation
from situlab.store.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd


def _outdated(result: Result) -> bool:
    return not result.current and result.provenance.origin.method not in (*GIVEN, *BY_HAND)


def _sources(work: Workspace, result: Result) -> str:
    names = {identifier: name for name, identifier in work.manifest.names.items()}
    return ", ".join(names.get(parent, "a deleted result") for parent in result.provenance.origin.parents.values())


def losses(work: Workspace, result: Result) -> str:
    """What else deleting a result would delete."""
    edits = ["its unfinished corrections"] * work.journal_path(result).exists()
    return ", ".join([*edits, *(other.name for other in work.dependants(result))])


def result_table(work: Workspace) -> "pd.DataFrame":
    """A row for each result, oldest first. `outdated` ones were made with other regions excluded than are now."""
    import pandas as pd

    rows = {
        name: (r.kind, r.provenance.origin.method, _sources(work, r), f"{r.provenance.created:%Y-%m-%d}", _outdated(r))
        for name, r in work.results(Result).items()
    }
    columns = ["kind", "method", "made_from", "date", "outdated"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="result"), columns)


def describe_result(work: Workspace, result: Result) -> str:
    origin, sources = result.provenance.origin, _sources(work, result)
    what = f"{result.n_cells:,} cells" if isinstance(result, Segmentation) else result.kind.capitalize()
    settings = ", ".join(f"{name} {value}" for name, value in origin.parameters.items() if value is not None)
    lines = [
        f"{what}; method {origin.method}{f', from {sources}' * bool(sources)}; {result.provenance.created:%Y-%m-%d}.",
        settings,
        "It was made with other regions left out than are now. Run it again to catch up." * _outdated(result),
    ]
    return "\n".join(filter(None, lines))
