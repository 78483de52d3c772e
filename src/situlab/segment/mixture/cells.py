"""One round of expectation-maximisation: refit each cell to its transcripts, then share the transcripts out.

A cell's density in the plane blends its territory, which is part of `Pairs.bonus`, with three views of its shape.
A cell that has a territory takes that for its nucleus here. The *halo* falls with the distance from the
edge of the nucleus, and so follows its outline. The *ellipse* has the transcripts' own moments. The *cloud*
is a kernel density of the other transcripts, and can take any form. That density is multiplied by how well
the depth and the gene fit the cell, each relative to the section as a whole.
"""

import math
from typing import Any

import numpy as np

from situlab.numerics.fastmath import compiled, exp2, f32, log2
from situlab.segment.mixture.state import Pairs, Profiles, Tissue, Tuning

_NEGLIGIBLE = 0.02
_CLOUD_SIDE = 48
_CLOUD_STEPS = 1.5  # Pixels of the cloud's grid in one kernel width.
_KERNEL = np.exp(-0.5 * (np.arange(-3, 5) / _CLOUD_STEPS) ** 2 - 99 * (np.arange(8) == 7)).astype(np.float32)
_KERNEL /= _KERNEL.sum()
# The variance of depth that a transcript has if it is in no cell.
_SECTION_DEPTH_VARIANCE = 1.3


@compiled
def _halo_area(cell: Any, power: float) -> tuple[float, float]:
    """The integral of 1 / (1 + (edge / halo)^power), and its logarithmic derivative by the halo."""
    rim = cell.perimeter * cell.halo * (np.pi / power) / math.sin(np.pi / power)
    corners = 2 * np.pi * cell.halo**2 * (np.pi / power) / math.sin(2 * np.pi / power)
    return cell.area + rim + corners, (rim + 2 * corners) / (cell.area + rim + corners)


@compiled
def _fit_shape(cell: Any, own: Pairs, tissue: Tissue, tuning: Tuning) -> None:
    founded = cell.founder >= 0
    if founded:
        for p in range(len(own.edge)):
            own.edge[p] = np.sqrt((own.dx[p] - f32(cell.mean_x)) ** 2 + (own.dy[p] - f32(cell.mean_y)) ** 2)
    # Moments leave out what lies beyond three standard deviations of the last ellipse.
    spread = max(9 * (cell.xx * cell.yy - cell.xy**2), 1e-9)
    a, b, c = f32(cell.yy / spread), f32(-2 * cell.xy / spread), f32(cell.xx / spread)
    power, halo, last_x, last_y = f32(tuning.halo_power), f32(cell.halo), f32(cell.mean_x), f32(cell.mean_y)
    size = core = f32(1e-6)
    beyond = sx = sy = sz = sxx = sxy = syy = szz = sxz = syz = f32(0)
    for p in range(len(own.share)):
        share, x, y, z = own.share[p], own.dx[p], own.dy[p], own.depth[p]
        size += share
        beyond += share - share / (f32(1) + exp2(power * log2(own.edge[p] / halo)))
        far = a * (x - last_x) * (x - last_x) + b * (x - last_x) * (y - last_y) + c * (y - last_y) * (y - last_y)
        w = share / (f32(1) + (far * far) * (far * far))
        core, sx, sy, sz = core + w, sx + w * x, sy + w * y, sz + w * z
        sxx, sxy, syy = sxx + w * x * x, sxy + w * x * y, syy + w * y * y
        szz, sxz, syz = szz + w * z * z, sxz + w * x * z, syz + w * y * z
    cell.size = size

    # One damped Newton step on the log of the halo, which is drawn towards the usual one.
    usual = tissue.scale_um * tuning.founded_halo if founded else tissue.halo_um
    slope = power * beyond - size * _halo_area(cell, power)[1] + tuning.halo_prior * math.log(usual / cell.halo)
    step = min(max(slope / (1.5 * size + tuning.halo_prior), -0.4), 0.4)
    cell.halo = min(max(cell.halo * math.exp(step), 0.3), 3 * tissue.scale_um)

    # The ellipse is drawn towards the nucleus with its halo.
    x, y, z = sx / core, sy / core, sz / core
    trust = core / (core + tuning.ellipse_prior * (0.3 if founded else 1.0))
    wide, high = math.sqrt(cell.nucleus_xx) + cell.halo / 2, math.sqrt(cell.nucleus_yy) + cell.halo / 2
    cell.xx = trust * max(sxx / core - x * x, 0.0) + (1 - trust) * wide**2 + 0.05
    cell.yy = trust * max(syy / core - y * y, 0.0) + (1 - trust) * high**2 + 0.05
    cell.xy = trust * (sxy / core - x * y) + (1 - trust) * cell.nucleus_xy
    cell.mean_x, cell.mean_y = (x, y) if founded else (x * trust, y * trust)

    # Depth is a plane through the cell, since cells that lie on one another meet at a slant.
    xz, yz = sxz / core - x * z, syz / core - y * z
    tilt = core / (core + tuning.tilt_prior) / (cell.xx * cell.yy - cell.xy**2)
    cell.tilt_x, cell.tilt_y = tilt * (cell.yy * xz - cell.xy * yz), tilt * (cell.xx * yz - cell.xy * xz)
    residual = max(szz / core - z * z - cell.tilt_x * xz - cell.tilt_y * yz, 0.0)
    usual = tissue.depth_variance * (tuning.founded_depth if founded else 1.0)
    cell.depth_variance = (core * residual + tuning.depth_prior * usual) / (core + tuning.depth_prior)
    cell.mean_depth = z * core / (core + 1)


@compiled
def _gene_fit(
    own: Pairs,
    profiles: Profiles,
    tuning: Tuning,
    free: bool,
    counts: np.ndarray,
    evidence: np.ndarray,
    out: np.ndarray,
) -> None:
    """How much likelier each gene is in this cell than in the section. `counts` is scratch, and stays zero."""
    size = f32(0)
    for p in range(len(own.share)):
        share = own.share[p]
        if share > _NEGLIGIBLE:
            size += share
            counts[own.gene[p]] += share
            row = profiles.log_enrichment[own.gene[p]]
            for t in range(len(evidence)):
                evidence[t] += share * row[t]
    odds = evidence * f32(tuning.type_weight) + profiles.log_abundance
    odds = np.exp(odds - odds.max())
    odds /= odds.sum()
    out[: len(own.share)] = 0
    for t in range(len(odds)):
        if odds[t] > _NEGLIGIBLE:
            for p in range(len(own.share)):
                out[p] += odds[t] * profiles.enrichment[own.gene[p], t]
    if free:
        # The cell's own counts join its type's, less the transcript itself, which must not vote for itself.
        prior = f32(tuning.gene_prior)
        for p in range(len(own.share)):
            share = own.share[p] if own.share[p] > _NEGLIGIBLE else f32(0)
            others = max(counts[own.gene[p]] - share, f32(0)) / profiles.frequency[own.gene[p]]
            out[p] = (prior * out[p] + others) / (prior + size - share)
    for gene in own.gene:
        counts[gene] = 0


@compiled
def _cloud(own: Pairs, pixel_um: float, rows: np.ndarray, both: np.ndarray, out: np.ndarray) -> None:
    """The density of the cell's other transcripts at each one. `rows` and `both` are scratch grids."""
    rows[:] = 0
    both[:] = 0
    middle, scale = f32(_CLOUD_SIDE / 2), f32(1 / pixel_um)
    top, bottom = _CLOUD_SIDE, 0
    for p in range(len(own.share)):
        column, row = int(own.dx[p] * scale + middle), int(own.dy[p] * scale + middle)
        if own.share[p] > _NEGLIGIBLE and 4 <= column < _CLOUD_SIDE - 4 and 4 <= row < _CLOUD_SIDE - 4:
            top, bottom = min(top, row), max(bottom, row + 1)
            line = rows[row, column - 3 :]
            for j in range(8):
                line[j] += own.share[p] * _KERNEL[j]
    for row in range(top, bottom):
        for j in range(7):
            source, target = rows[row], both[row + j - 3]
            for column in range(_CLOUD_SIDE):
                target[column] += _KERNEL[j] * source[column]
    for p in range(len(own.share)):
        column, row = int(own.dx[p] * scale + middle), int(own.dy[p] * scale + middle)
        out[p] = 0
        if 4 <= column < _CLOUD_SIDE - 4 and 4 <= row < _CLOUD_SIDE - 4:
            itself = own.share[p] * _KERNEL[3] * _KERNEL[3] if own.share[p] > _NEGLIGIBLE else f32(0)
            out[p] = max(both[row, column] - itself, f32(0)) * scale * scale


@compiled
def _score(
    cell: Any,
    own: Pairs,
    tissue: Tissue,
    tuning: Tuning,
    free: bool,
    genes: np.ndarray,
    cloud: np.ndarray,
    density: np.ndarray,
    claim: np.ndarray,
) -> None:
    """The cell's `density` at each transcript, against the background; and its `claim`, against other cells."""
    total = tuning.halo_share + tuning.ellipse_share + free * tuning.cloud_share
    halo_share, ellipse_share = f32(tuning.halo_share / total), f32(tuning.ellipse_share / total)
    cloud_share = f32(free * tuning.cloud_share / total)
    halo_power, ellipse_power = f32(tuning.halo_power), f32(tuning.ellipse_power / 2)
    # The rim of a uniform ellipse lies at two standard deviations.
    det = cell.xx * cell.yy - cell.xy**2
    a, b, c = f32(cell.yy / det / 4), f32(-cell.xy / det / 2), f32(cell.xx / det / 4)
    ellipse_area = 4 * np.pi * math.sqrt(det) * (np.pi / ellipse_power) / math.sin(np.pi / ellipse_power)
    halo_peak, ellipse_peak = f32(cell.size / _halo_area(cell, halo_power)[0]), f32(cell.size / ellipse_area)
    floor, halo = f32(tuning.cloud_floor), f32(cell.halo)
    # Depth follows Student's t, in the cell as in the section.
    depth_weight = f32(1 if tissue.depth_um else 0)
    tail = f32((tuning.depth_freedom + 1) / 2)
    in_cell = f32(1 / (cell.depth_variance * tuning.depth_freedom))
    in_section = f32(1 / (_SECTION_DEPTH_VARIANCE * tuning.depth_freedom))
    depth_peak = f32(math.log2(in_cell / in_section) / 2)
    mean_x, mean_y, mean_depth = f32(cell.mean_x), f32(cell.mean_y), f32(cell.mean_depth)
    tilt_x, tilt_y = f32(cell.tilt_x), f32(cell.tilt_y)
    shape_share = f32(cell.shape_share)
    sharpness, one = f32(tuning.sharpness), f32(1)
    for p in range(len(own.share)):
        x, y, z = own.dx[p] - mean_x, own.dy[p] - mean_y, own.depth[p]
        in_halo = halo_peak / (one + exp2(halo_power * log2(own.edge[p] / halo)))
        in_ellipse = ellipse_peak / (one + exp2(ellipse_power * log2(abs(a * x * x + b * x * y + c * y * y))))
        in_cloud = (cloud[p] + floor * in_halo) / (one + floor)
        place = halo_share * log2(in_halo) + ellipse_share * log2(in_ellipse) + cloud_share * log2(in_cloud)
        place *= shape_share
        off = z - mean_depth - tilt_x * x - tilt_y * y
        place += depth_weight * (depth_peak + tail * log2((one + z * z * in_section) / (one + off * off * in_cell)))
        gene = log2(genes[p])
        density[p] = exp2(place + gene + own.bonus[p])
        claim[p] = exp2(sharpness * place + gene + own.bonus[p])


@compiled
def _slice(pairs: Pairs, a: int, b: int) -> Pairs:
    return Pairs(
        pairs.cell[a:b],
        pairs.point[a:b],
        pairs.gene[a:b],
        pairs.dx[a:b],
        pairs.dy[a:b],
        pairs.depth[a:b],
        pairs.edge[a:b],
        pairs.bonus[a:b],
        pairs.share[a:b],
    )


@compiled
def update(
    cells: np.ndarray, pairs: Pairs, tissue: Tissue, tuning: Tuning, free: bool, background: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Refit `cells` and `pairs.share` in place.

    Unless `free`, a cell has its type's genes and no cloud, so that it cannot hide a neighbour that is still
    to be found. Returns each transcript's total density, and each cell's log likelihood under each type.
    """
    starts = np.searchsorted(pairs.cell, np.arange(len(cells) + 1))
    longest = np.diff(starts).max() if len(cells) else 0
    # No comprehension here: numba would inline it, and then drop the writes through `own` as dead code.
    scratch = np.zeros((4, longest), np.float32)
    genes, cloud, density, claim = scratch[0], scratch[1], scratch[2], scratch[3]
    rows = np.zeros((_CLOUD_SIDE, _CLOUD_SIDE), np.float32)
    both = rows.copy()
    counts = np.zeros(len(tissue.profiles.frequency), np.float32)
    evidence = np.zeros((len(cells), len(tissue.profiles.log_abundance)), np.float32)
    densities, claims = np.zeros(len(background), np.float32), np.full(len(background), 1e-35, np.float32)
    for k in range(len(cells)):
        own = _slice(pairs, starts[k], starts[k + 1])
        _fit_shape(cells[k], own, tissue, tuning)
        _gene_fit(own, tissue.profiles, tuning, free, counts, evidence[k], genes)
        if free:
            _cloud(own, tuning.cloud_width * tissue.scale_um / _CLOUD_STEPS, rows, both, cloud)
        _score(cells[k], own, tissue, tuning, free, genes, cloud, density, claim)
        for p in range(len(own.share)):
            densities[own.point[p]] += density[p]
            claims[own.point[p]] += claim[p]
            own.share[p] = claim[p]
    in_cells = densities / (densities + background) / claims
    for p in range(len(pairs.share)):
        pairs.share[p] *= in_cells[pairs.point[p]]
    return densities + background, evidence
