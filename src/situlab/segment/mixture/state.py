"""The arrays that the mixture works on."""

from typing import NamedTuple

import numpy as np

from situlab.numerics.buckets import Buckets


class Tuning(NamedTuple):
    """The model's constants, which are the same for every tissue. A `*_prior` is worth that many transcripts."""

    # Where a cell has a territory, that has this share in its log density, and three views of its shape the rest.
    territory_share: float = 0.6
    # The network's chances are raised to this power where cells compete.
    territory_power: float = 1.3
    # No cell is ruled out by its territory alone, least of all where depth can show that it reaches under another.
    least_chance: float = 0.0003
    least_chance_in_depth: float = 0.04
    # The network learned from outlines that miss much of a cell's rim, so its odds against a cell are cut to this.
    outside_weight: float = 0.06
    # The shares of the three views among themselves.
    halo_share: float = 0.1
    ellipse_share: float = 0.2
    cloud_share: float = 0.7
    # How steeply the halo and the ellipse fall off, as powers of distance.
    halo_power: float = 3.5
    ellipse_power: float = 9.0
    # The cloud is smoothed over this share of the cell radius, and never falls under a share of the halo.
    cloud_width: float = 0.27
    cloud_floor: float = 0.1
    halo_prior: float = 20.0
    ellipse_prior: float = 12.0
    depth_prior: float = 10.0
    tilt_prior: float = 30.0
    gene_prior: float = 300.0
    depth_freedom: float = 12.0
    # A cell's counts are not independent draws from its type, so their evidence for a type is discounted.
    type_weight: float = 0.5
    # Cells exclude each other, so between cells, position counts for more than densities alone say.
    sharpness: float = 1.7
    # The background has its local level, and a share of the local density for strays. Within cells that are known
    # already, strays are all that is left to find, and their share is larger.
    stray_share: float = 0.13
    stray_share_in_masks: float = 0.37
    # In cell radii: the widths over which density and the background's level are smoothed, and the bins for its genes.
    crowding_width: float = 1.3
    background_width: float = 2.5
    background_bin: float = 2.5
    background_prior: float = 60.0
    # A cell without a nucleus is this many times as dense as the background's level, and no longer than this many
    # cell radii from its middle.
    least_contrast: float = 9.0
    longest_reach: float = 2.0
    # The log likelihoods that a cell without a nucleus must gain to be tried, to stay, and to stay apart.
    birth_gain: float = 4.0
    survival_gain: float = 10.0
    separation_gain: float = 28.0
    # A trial cell's radius and least distance from a better one, in cell radii; and its spread in depth.
    birth_radius: float = 1.1
    birth_spacing: float = 1.1
    birth_depth: float = 0.55
    # A cell without a nucleus is mostly a cap at one face of the section: its halo in cell radii, and its
    # depth variance as a share of a whole cell's.
    founded_halo: float = 0.75
    founded_depth: float = 0.12
    # Each type has this share of the section's own profile, so that no gene is impossible in it.
    profile_smoothing: float = 0.01
    n_types: int = 12
    n_candidates: int = 4
    # Rounds: with the first cells alone, of adding cells, after each of those, and with free shapes and genes.
    n_rigid: int = 1
    n_births: int = 1
    n_settle: int = 3
    n_free: int = 2


TUNING = Tuning()
# With no seeds, all that is not in a cell yet counts as background, so its level stays the section's and says less.
# Every cell is founded, and they need more rounds.
UNSEEDED = Tuning(
    least_contrast=1.5, longest_reach=4.0, stray_share=0.1, sharpness=1.2, n_births=4, n_settle=5, n_free=6
)


class Points(NamedTuple):
    """Transcripts in bucket order.

    `depth` is z from the local mid-plane, in units of its spread, or 0. `nucleus` counts from 1.
    `crowding` is the number of transcripts per µm² nearby, and `draw` is a fixed random number in [0, 1).
    """

    x: np.ndarray
    y: np.ndarray
    depth: np.ndarray
    gene: np.ndarray
    nucleus: np.ndarray
    crowding: np.ndarray
    draw: np.ndarray
    buckets: Buckets


class Pairs(NamedTuple):
    """Each cell with each transcript that it may own, sorted by cell.

    `dx` and `dy` run from the cell's anchor, and `edge` from the edge of its nucleus. `bonus` is the log2 of
    the prior odds from outside evidence, and `share` the current probability that the cell owns the transcript.
    """

    cell: np.ndarray
    point: np.ndarray
    gene: np.ndarray
    dx: np.ndarray
    dy: np.ndarray
    depth: np.ndarray
    edge: np.ndarray
    bonus: np.ndarray
    share: np.ndarray


class Profiles(NamedTuple):
    """Cell types. `enrichment` is a gene's share in a type over its `frequency` in the whole section."""

    frequency: np.ndarray  # (genes,)
    enrichment: np.ndarray  # (genes, types)
    log_enrichment: np.ndarray
    log_abundance: np.ndarray  # (types,)


class Tissue(NamedTuple):
    """What is fitted once for a section."""

    scale_um: float  # The radius of a typical cell.
    halo_um: float  # How far a typical cell reaches beyond its nucleus.
    cell_size: float  # The number of transcripts in a typical cell.
    depth_um: float  # The spread of z about the mid-plane, or 0 without z.
    depth_variance: float  # That of `Points.depth` within a typical cell.
    background: float  # The density per µm² of transcripts in no cell, over the whole tissue.
    profiles: Profiles


CELL = np.dtype(
    [
        ("founder", np.int64),  # The transcript that a cell without a nucleus grew from, or -1.
        *((name, np.float64) for name in ("x", "y")),  # The anchor: the nucleus's centre, or the founder.
        *((name, np.float64) for name in ("area", "perimeter", "nucleus_xx", "nucleus_xy", "nucleus_yy")),
        ("size", np.float64),
        ("shape_share", np.float64),  # The share of its own shape, against its territory, in its log density.
        ("halo", np.float64),
        # The transcripts' mean from the anchor, and the covariance of the ellipse.
        *((name, np.float64) for name in ("mean_x", "mean_y", "xx", "xy", "yy")),
        *((name, np.float64) for name in ("mean_depth", "depth_variance", "tilt_x", "tilt_y")),
    ]
)
