"""Cells whose nucleus lies outside the section: where to try one, and whether the evidence keeps it."""

import math
from typing import Any

import numpy as np

from situlab.numerics.buckets import bucket_rows, bucket_span
from situlab.numerics.fastmath import compiled, f32, log2
from situlab.segment.mixture.state import Pairs, Points, Tissue, Tuning

# How many transcripts are tried as founders in the area of one cell.
_TRIALS_PER_CELL = 14.0


@compiled
def trial_density(distance2: Any, depth: Any, founder_depth: Any, tissue: Tissue, tuning: Tuning) -> Any:
    """The density of a new cell of one transcript, at some squared distance from its founder."""
    radius2 = (tuning.birth_radius * tissue.scale_um) ** 2
    density = np.maximum(1 - distance2 / radius2, 0.0) * 2 / (np.pi * radius2)
    if not tissue.depth_um:
        return density
    exponent = np.minimum(depth**2, 3.0) / 1.3 - ((depth - founder_depth) / tuning.birth_depth) ** 2
    return density * np.exp(exponent / 2) * math.sqrt(1.3) / tuning.birth_depth


@compiled
def _try_founder(
    points: Points,
    founder: int,
    explained: np.ndarray,
    tissue: Tissue,
    tuning: Tuning,
    ratios: np.ndarray,
    near: np.ndarray,
) -> tuple[float, float, int]:
    """The log likelihood that a new cell here would gain, with its best size and type."""
    x, y, radius = points.x[founder], points.y[founder], tuning.birth_radius * tissue.scale_um
    enrichment = tissue.profiles.enrichment
    votes = np.zeros(enrichment.shape[1], np.float32)
    n = 0
    for row in range(*bucket_rows(points.buckets, y, radius)):
        for i in range(*bucket_span(points.buckets, row, x, radius)):
            distance2 = (points.x[i] - x) ** 2 + (points.y[i] - y) ** 2
            if distance2 < radius**2 and i != founder:
                ratio = f32(
                    trial_density(distance2, points.depth[i], points.depth[founder], tissue, tuning) / explained[i]
                )
                ratios[n], near[n] = ratio, i
                n += 1
                of_gene = enrichment[points.gene[i]]
                for t in range(len(votes)):
                    votes[t] += ratio * of_gene[t] / (f32(1) + f32(8) * ratio * of_gene[t])
    best = int(np.argmax(votes))
    for j in range(n):
        ratios[j] *= enrichment[points.gene[near[j]], best]
    size = f32(10)
    for _ in range(4):
        taken = f32(0)
        for j in range(n):
            taken += size * ratios[j] / (f32(1) + size * ratios[j])
        size = taken
    gain = f32(0)
    for j in range(n):
        gain += log2(f32(1) + size * ratios[j])
    return gain * math.log(2) - size, size, best


@compiled
def propose_founders(
    points: Points, explained: np.ndarray, tissue: Tissue, tuning: Tuning
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The transcripts at which a new cell gains enough, and more than anywhere nearby; with its size and type."""
    n = len(points.x)
    trials = np.flatnonzero(points.draw * points.crowding * (np.pi * tissue.scale_um**2) < _TRIALS_PER_CELL)
    gains, sizes, types = np.zeros(n, np.float32), np.zeros(n, np.float32), np.zeros(n, np.int32)
    ratios, near = np.empty(n, np.float32), np.empty(n, np.int64)
    for i in trials:
        gains[i], sizes[i], types[i] = _try_founder(points, int(i), explained, tissue, tuning, ratios, near)
    spacing = tuning.birth_spacing * tissue.scale_um
    chosen = gains >= tuning.birth_gain
    for i in np.flatnonzero(chosen):
        for row in range(*bucket_rows(points.buckets, points.y[i], spacing)):
            for j in range(*bucket_span(points.buckets, row, points.x[i], spacing)):
                if gains[j] > gains[i]:
                    apart = ((points.x[i] - points.x[j]) ** 2 + (points.y[i] - points.y[j]) ** 2) / spacing**2
                    # Cells at opposite faces of the section may lie on top of each other.
                    chosen[i] &= apart + ((points.depth[i] - points.depth[j]) / 2.2) ** 2 >= 1
    return np.flatnonzero(chosen), sizes[chosen], types[chosen]


@compiled
def _separation(one: Any, other: Any, genes_gain: float, has_depth: bool) -> float:
    """The log likelihood that two cells lose if they are described as one."""
    size = one.size + other.size
    a, b = one.size / size, other.size / size
    dx, dy = one.x + one.mean_x - other.x - other.mean_x, one.y + one.mean_y - other.y - other.mean_y
    xx = a * one.xx + b * other.xx + a * b * dx * dx
    xy = a * one.xy + b * other.xy + a * b * dx * dy
    yy = a * one.yy + b * other.yy + a * b * dy * dy
    volume = math.log(xx * yy - xy**2)
    volume -= a * math.log(one.xx * one.yy - one.xy**2) + b * math.log(other.xx * other.yy - other.xy**2)
    if has_depth:
        joint = a * one.depth_variance + b * other.depth_variance + a * b * (one.mean_depth - other.mean_depth) ** 2
        volume += math.log(joint) - a * math.log(one.depth_variance) - b * math.log(other.depth_variance)
    return genes_gain + size * (volume / 2 + a * math.log(a) + b * math.log(b))


@compiled
def _stands_out(cell: Any, level: float, tissue: Tissue, tuning: Tuning) -> bool:
    """Whether a cell is compact, and clearly denser than the background. Its rim lies at two standard deviations."""
    area = 4 * np.pi * math.sqrt(cell.xx * cell.yy - cell.xy**2)
    longest_variance = (cell.xx + cell.yy) / 2 + math.hypot((cell.xx - cell.yy) / 2, cell.xy)
    compact = 2 * math.sqrt(longest_variance) <= tuning.longest_reach * tissue.scale_um
    return compact and cell.size >= tuning.least_contrast * level * area


@compiled
def weigh_founded(
    cells: np.ndarray, pairs: Pairs, evidence: np.ndarray, level: np.ndarray, tissue: Tissue, tuning: Tuning
) -> np.ndarray:
    """Which cells stay. `level` is the background's density at each transcript.

    A founded cell must explain its transcripts, be compact and denser than the background, and differ from its
    neighbours.
    """
    n_points = len(level)
    # For each transcript, the two cells with the largest shares.
    top, shares = np.full((n_points, 2), -1), np.zeros((n_points, 2), np.float32)
    for p in range(len(pairs.share)):
        i, share = pairs.point[p], pairs.share[p]
        if share > shares[i, 0]:
            top[i, 1], shares[i, 1] = top[i, 0], shares[i, 0]
            top[i, 0], shares[i, 0] = pairs.cell[p], share
        elif share > shares[i, 1]:
            top[i, 1], shares[i, 1] = pairs.cell[p], share
    starts = np.searchsorted(pairs.cell, np.arange(len(cells) + 1))
    stays, contact = np.ones(len(cells), np.bool_), np.zeros(len(cells))
    for k in range(len(cells)):
        if cells[k].founder < 0:
            continue
        gain, rivals = 0.0, [0][:0]
        for p in range(starts[k], starts[k + 1]):
            i, share = pairs.point[p], pairs.share[p]
            gain -= math.log1p(-min(share, 0.98)) + share
            slot = int(top[i, 0] == k)
            if share > 0.02 and shares[i, slot] > 0.02:
                if not contact[top[i, slot]]:
                    rivals.append(int(top[i, slot]))
                contact[top[i, slot]] += share * shares[i, slot]
        stays[k] = gain >= tuning.survival_gain and _stands_out(cells[k], level[cells[k].founder], tissue, tuning)
        for j in rivals:
            # Of two alike, the one with a nucleus stays, or else the larger.
            if contact[j] > 0.02 * cells[k].size and (cells[j].founder < 0 or cells[j].size > cells[k].size):
                genes_gain = evidence[k].max() + evidence[j].max() - (evidence[k] + evidence[j]).max()
                stays[k] &= _separation(cells[k], cells[j], genes_gain, tissue.depth_um > 0) >= tuning.separation_gain
            contact[j] = 0
    return stays
