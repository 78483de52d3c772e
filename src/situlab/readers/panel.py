"""The genes that a section was probed for, whether or not any was detected."""

import json
import re

from situlab.model.errors import reading
from situlab.model.source import Source
from situlab.readers import cosmx, merscope, xenium
from situlab.readers.bundle_files import member
from situlab.readers.cells import MATRIX
from situlab.readers.table import CONTROLS, plain_name, read_header

_NOT_GENES = ("", "cell", "cellid", "fov", "entityid", "unnamed0")


def _of_bundle(source: Source) -> list[str]:
    if (matrix := member(source.path, MATRIX)).is_file():
        import h5py

        with reading(matrix, "a matrix of counts"), h5py.File(matrix) as file:
            features = file["matrix/features"]
            return features["name"].asstr()[:][features["feature_type"].asstr()[:] == "Gene Expression"].tolist()
    if (panel := member(source.path, "gene_panel.json")).is_file():
        with reading(panel, "a Xenium gene panel"):
            kinds = [target["type"] for target in json.loads(panel.read_bytes())["payload"]["targets"]]
            return [kind["data"]["name"] for kind in kinds if kind["descriptor"] == "gene"]
    return []


def panel_genes(source: Source) -> list[str]:
    """The panel, as far as the vendor's files beside the transcripts list it."""
    if source.format == xenium.FORMAT:
        return _of_bundle(source)
    pattern = {merscope.FORMAT: "*cell_by_gene.csv*", cosmx.FORMAT: f"{source.name}_exprMat_file.csv*"}.get(
        source.format
    )
    found = sorted(source.table.path.parent.glob(pattern)) if pattern and source.table else []
    names = read_header(found[0])[0] if len(found) == 1 else []
    return [name for name in names if plain_name(name) not in _NOT_GENES and not re.search(CONTROLS, name)]
