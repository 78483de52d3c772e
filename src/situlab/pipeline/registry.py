"""The methods, by name, in the order that forms and help pages list them."""

from situlab.cells.cluster import Cluster
from situlab.cells.domains import Domains
from situlab.cells.sensitivity import Sensitivity
from situlab.cells.umap import Umap
from situlab.cells.variable import VariableGenes
from situlab.maps.coherence import Coherence
from situlab.maps.regions import Points2Regions
from situlab.maps.ssam import Ssam
from situlab.model.cells import CellMethod
from situlab.model.method import Mapper, Segmenter
from situlab.pipeline.importing import Import
from situlab.pipeline.impute import Impute
from situlab.pipeline.reference_types import ReferenceTypes
from situlab.pipeline.workflows import Workflows
from situlab.quality.maps import AssignedMap, ControlMap, DensityMap, DisagreementMap, LowQualityMap
from situlab.quality.purity_map import PurityMap
from situlab.segment.assign import Assign
from situlab.segment.bins import Bins
from situlab.segment.cellpose import Cellpose
from situlab.segment.clustermap import ClusterMap
from situlab.segment.expand import Expand
from situlab.segment.nuclei import Nuclei
from situlab.segment.optimal import OptimalExpand
from situlab.segment.watershed import Watershed
from situlab.sketch.balanced import Balanced
from situlab.sketch.geosketch import Geosketch
from situlab.sketch.leverage import Leverage
from situlab.sketch.sampler import Sampler, Uniform
from situlab.sketch.scsampler import ScSampler

SEGMENTERS: dict[str, type[Segmenter]] = {
    method.name: method
    for method in (Assign, Expand, OptimalExpand, Nuclei, Watershed, Cellpose, ClusterMap, Bins, Import)
}
FREE_MAPPERS: dict[str, type[Mapper]] = {method.name: method for method in (Ssam, Points2Regions, Coherence)}
QUALITY_MAPPERS: dict[str, type[Mapper]] = {
    method.name: method for method in (PurityMap, AssignedMap, DisagreementMap, DensityMap, LowQualityMap, ControlMap)
}
MAPPERS = FREE_MAPPERS | QUALITY_MAPPERS
CELL_METHODS: dict[str, type[CellMethod]] = {
    method.name: method
    for method in (Cluster, ReferenceTypes, Umap, VariableGenes, Domains, Impute, Sensitivity, Workflows)
}
SAMPLERS: dict[str, type[Sampler]] = {
    method.name: method for method in (Balanced, Uniform, Leverage, Geosketch, ScSampler)
}
