"""The segmentation methods, by name, in the order that forms and help pages list them."""

from situlab.model.method import Segmenter
from situlab.segment.assign import Assign
from situlab.segment.bins import Bins
from situlab.segment.expand import Expand
from situlab.segment.nuclei import Nuclei

SEGMENTERS: dict[str, type[Segmenter]] = {method.name: method for method in (Assign, Expand, Nuclei, Bins)}
