"""How each method is put in a methods paragraph, and the papers that it comes from."""

from typing import NamedTuple


class Paper(NamedTuple):
    authors: str
    year: int
    title: str

    @property
    def short(self) -> str:
        return f"{self.authors} {self.year}"


class Description(NamedTuple):
    """A sentence without its full stop. For one value of a parameter, it is a phrase that carries the sentence on."""

    words: str
    papers: tuple[Paper, ...] = ()


def _say(words: str, *papers: Paper) -> Description:
    return Description(words, papers)


_XENIUM = Paper(
    "Marco Salas et al.",
    2025,
    "Optimizing Xenium In Situ data utility by quality assessment and best-practice analysis workflows",
)
_SKETCHING = Paper("Gingerich et al.", 2026, "Benchmarking sketching methods on spatial transcriptomics data")
_BAYSOR = Paper("Petukhov et al.", 2022, "Cell segmentation in imaging-based spatial transcriptomics")
_CELLPOSE = Paper("Pachitariu et al.", 2025, "Cellpose-SAM: superhuman generalization for cellular segmentation")
_CLUSTERMAP = Paper("He et al.", 2021, "ClusterMap for multi-scale clustering analysis of spatial gene expression")
_SSAM = Paper("Park et al.", 2021, "Cell segmentation-free inference of cell types from in situ transcriptomics data")
_SAINSC = Paper(
    "Müller-Bötticher et al.",
    2025,
    "Sainsc: a computational tool for segmentation-free analysis of in situ capture data",
)
_POINTS2REGIONS = Paper(
    "Andersson et al.",
    2024,
    "Points2Regions: fast, interactive clustering of imaging-based spatial transcriptomics data",
)
_LOUVAIN = Paper("Blondel et al.", 2008, "Fast unfolding of communities in large networks")
_LEIDEN = Paper("Traag et al.", 2019, "From Louvain to Leiden: guaranteeing well-connected communities")
_UMAP = Paper("McInnes et al.", 2018, "UMAP: uniform manifold approximation and projection for dimension reduction")
_HOTSPOT = Paper(
    "DeTomaso and Yosef", 2021, "Hotspot identifies informative gene modules across modalities of single-cell genomics"
)
_SPATIALDE = Paper("Svensson et al.", 2018, "SpatialDE: identification of spatially variable genes")
_BANKSY = Paper(
    "Singhal et al.",
    2024,
    "BANKSY unifies cell typing and tissue domain segmentation for scalable spatial omics data analysis",
)
_SPAGE = Paper("Abdelaal et al.", 2020, "SpaGE: spatial gene enhancement using scRNA-seq")
_ANCHORS = Paper("Stuart et al.", 2019, "Comprehensive integration of single-cell data")
_TANGRAM = Paper(
    "Biancalani et al.",
    2021,
    "Deep learning and alignment of spatially resolved single-cell transcriptomes with Tangram",
)
_GEOSKETCH = Paper(
    "Hie et al.", 2019, "Geometric sketching compactly summarizes the single-cell transcriptomic landscape"
)
_SCSAMPLER = Paper(
    "Song et al.",
    2022,
    "scSampler: fast diversity-preserving subsampling of large-scale single-cell transcriptomic data",
)

#: By a method's name, or by that with a parameter and the value that selects a published method.
DESCRIPTIONS: dict[str | tuple[str, str, str], Description] = {
    "vendor": _say("The vendor's segmentation was read from the input"),
    "given": _say("Cells and their columns were taken as the input gives them"),
    "import": _say("Another program's segmentation was imported"),
    "corrected": _say("Cells were corrected by hand"),
    "nuclei": _say("Nuclei were detected in the nuclear stain by situlab's neural network"),
    "watershed": _say("Nuclei were detected by local thresholding and a watershed", _XENIUM),
    "cellpose": _say("The image was segmented with Cellpose", _CELLPOSE),
    "expand": _say("Nuclei were expanded by a fixed distance"),
    "optimal": _say("Nuclei were expanded by a distance learned for each cell type", _XENIUM),
    "assign": _say("Transcripts were assigned to cells or background by a mixture model like that of Baysor", _BAYSOR),
    "clustermap": _say("Cells were found as peaks of transcript density, after ClusterMap", _CLUSTERMAP),
    "bins": _say("Transcripts were counted in square bins"),
    "types": _say("Cells were typed by correlation and scored for purity", _XENIUM),
    "transfer": _say("Each cell took the type that most of its transcripts have in another segmentation"),
    "ssam": _say("Cell types were mapped from the smoothed transcripts, after SSAM", _SSAM),
    ("ssam", "similarity", "cosine"): _say("in the form of sainsc", _SAINSC),
    "regions": _say("Places were clustered by the genes around them, after Points2Regions", _POINTS2REGIONS),
    "coherence": _say("Overlapping cells were mapped by comparing the top and the bottom of the section", _XENIUM),
    "overlaps": _say("The places of lowest coherence were listed"),
    "average": _say("A map was averaged over each cell's transcripts"),
    "purity": _say("The local share of marker transcripts that lie in a fitting cell type was mapped"),
    "assigned": _say("The local share of transcripts in cells was mapped"),
    "disagreement": _say("The local share of transcripts on which two segmentations disagree was mapped"),
    "density": _say("The density of transcripts was mapped"),
    "low-quality": _say("The local share of low-quality transcripts was mapped"),
    "controls": _say("The local share of control probes was mapped"),
    "drawn": _say("Regions were outlined by the analyst"),
    "detected": _say("The separate pieces of tissue were detected as regions"),
    "imported": _say("Regions were imported from a file"),
    "outlined": _say("The domains were outlined as regions"),
    "cluster": _say("Cells were clustered on a graph of their nearest neighbours in expression", _XENIUM),
    ("cluster", "algorithm", "louvain"): _say("by the Louvain algorithm", _LOUVAIN),
    ("cluster", "algorithm", "leiden"): _say("by the Leiden algorithm", _LEIDEN),
    "type": _say("Each cell was given the reference's type that it correlates with best"),
    "umap": _say("Cells were embedded by UMAP", _UMAP),
    "variable": _say("Genes were tested for spatial patterns"),
    ("variable", "statistic", "hotspot"): _say("with the statistic of Hotspot", _HOTSPOT),
    ("variable", "statistic", "spatialde"): _say("with the model of SpatialDE", _SPATIALDE),
    "domains": _say("The tissue was divided into domains by the make-up of each cell's surroundings"),
    ("domains", "approach", "banksy"): _say("after BANKSY", _BANKSY),
    ("domains", "approach", "neighbour-sum"): _say("as summed counts", _XENIUM),
    ("domains", "approach", "neighbour-types"): _say("as cell types", _XENIUM),
    "impute": _say("Cells were matched with a single-cell reference to impute genes"),
    ("impute", "model", "spage"): _say("after SpaGE", _SPAGE),
    ("impute", "model", "anchors"): _say("after Seurat's anchors", _ANCHORS),
    ("impute", "model", "tangram"): _say("after Tangram", _TANGRAM),
    "sensitivity": _say("The clusters' stability was measured by changing one step at a time", _XENIUM),
    "workflows": _say("Cells were clustered by the workflow that ranked best on a simulated panel", _XENIUM),
    "balanced": _say("A sketch of the cells was chosen to cover both the tissue and the cell states"),
    "uniform": _say("A sketch of the cells was drawn uniformly at random"),
    "leverage": _say("A sketch of the cells was drawn by leverage scores", _SKETCHING),
    "geosketch": _say("A sketch of the cells was chosen by geometric sketching", _GEOSKETCH),
    "scsampler": _say("A sketch of the cells was chosen after scSampler", _SCSAMPLER),
    "sketch-frequency": _say("Each cell's chance of being in the sketch was estimated over ten seeds"),
    "sketch-mse": _say("The sketch's local distortion of the classes' shares was mapped", _SKETCHING),
}
