"""A section of a breast tumour: ducts full of tumour cells, in a stroma with vessels and immune cells.

Cells are ellipsoids in a slab that press against each other, and some have their nucleus outside it.
Transcripts stray from their cell, and lie over a background with diffuse tumour RNA, control probes and low-quality
rows.
"""

from dataclasses import dataclass

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import ndimage, sparse
from scipy.spatial import KDTree

from situlab.model.geometry import Box, Grid
from situlab.numerics.raster import nearest_labels
from situlab.simulate.markers import CELL_TYPES, GENES, type_profiles

_PIXEL_UM = 0.325
_HALF_THICKNESS_UM = 3.5
_NUCLEUS = 0.58  # Its size, as a share of the cell's.
_BACKGROUND_PER_UM2 = 0.02
# In the densest patch, diffuse RNA is this share of the tumour's own, spread over this distance.
_DIFFUSE_SHARE = 0.2
_DIFFUSE_REACH_UM = 35.0
_TYPE = {name: number for number, name in enumerate(CELL_TYPES)}


@dataclass(frozen=True)
class Tissue:
    """`transcripts` has Xenium's columns and `true_cell`, which is 1 + an index into `cell_types`, or 0."""

    transcripts: pa.Table
    cell_types: list[str]
    dapi: np.ndarray
    pixel_um: float
    reference: anndata.AnnData


@dataclass(frozen=True)
class _Cells:
    kind: np.ndarray
    centre: np.ndarray  # (n, 3)
    axes: np.ndarray  # (n, 3)
    angle: np.ndarray

    def radial(self, cell: np.ndarray, xyz: np.ndarray) -> np.ndarray:
        """How far points are from cells' centres, where the cell's free surface is at 1."""
        dx, dy, dz = np.moveaxis(xyz - self.centre[cell], -1, 0)
        cos, sin = np.cos(self.angle[cell]), np.sin(self.angle[cell])
        along = np.stack([cos * dx + sin * dy, cos * dy - sin * dx, dz], axis=-1)
        return np.linalg.norm(along / self.axes[cell], axis=-1)


def _field(rng: np.random.Generator, grid: Grid, width_um: float) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.normal(size=grid.shape), width_um / grid.pixel_um, mode="wrap")
    return (field - field.mean()) / field.std()


def _place_cells(rng: np.random.Generator, box: Box) -> _Cells:
    grid = Grid.covering(box, 2.0)
    ducts, immune, vessels = (_field(rng, grid, width_um) for width_um in (42, 35, 30))
    inside = ducts > 0.45
    depth = (ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)) * grid.pixel_um
    n = int(box.area / 14)
    x, y = rng.uniform(0, box.width, n), rng.uniform(0, box.height, n)
    depth_at, immune_at, vessel_at = (grid.sample(field, x, y) for field in (depth, immune, vessels))
    stromal = rng.choice([_TYPE["Fibroblast"], _TYPE["Macrophage"], _TYPE["T cell"]], n, p=[0.6, 0.2, 0.2])
    lymphoid = np.where(immune_at + rng.normal(0, 0.4, n) > 1.6, _TYPE["B cell"], _TYPE["T cell"])
    places = [depth_at > 6, depth_at > 0, immune_at > 0.9, np.abs(vessel_at - 1) < 0.08]
    kind = np.select(places, [_TYPE["Tumour"], _TYPE["Myoepithelial"], lymphoid, _TYPE["Endothelial"]], stromal)
    wanted = rng.random(n) < np.select([depth_at > 42, *places], [0, 1, 1, 0.8, 1], 0.075)

    radius, elongation = (
        np.array([getattr(t, f) for t in CELL_TYPES.values()])[kind] for f in ("radius_um", "elongation")
    )
    radius = radius * rng.lognormal(0, 0.12, n)
    centre = np.column_stack([x, y, rng.normal(0, 0.45, n) * radius])
    tree, taken = KDTree(centre[:, :2]), np.zeros(n, bool)
    for i in np.flatnonzero(wanted):
        near = np.array(tree.query_ball_point(centre[i, :2], 16))
        near = near[taken[near]]
        taken[i] = (np.linalg.norm(centre[near] - centre[i], axis=1) > 0.8 * (radius[near] + radius[i])).all()
    # Long cells lie along the wall of the nearest duct, or along their vessel.
    slopes = [np.arctan2(*(grid.sample(g, x, y) for g in np.gradient(field))) for field in (ducts, vessels)]
    angle = np.where(kind == _TYPE["Endothelial"], slopes[1], slopes[0]) + np.pi / 2 + rng.normal(0, 0.2, n)
    stretch = np.sqrt(elongation * rng.lognormal(0, 0.12, n))
    axes = np.column_stack([radius * stretch, radius / stretch, 0.85 * radius])
    return _Cells(kind[taken], centre[taken], axes[taken], angle[taken])


def _draw_nuclei(rng: np.random.Generator, cells: _Cells, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The DAPI image, and the labels of the nuclei that have enough of themselves in the slab."""
    stain, labels = np.zeros(grid.shape, np.float32), np.zeros(grid.shape, np.uint32)
    closest = np.ones(grid.shape, np.float32)
    brightness = np.array([t.dapi for t in CELL_TYPES.values()])[cells.kind] * rng.lognormal(0, 0.15, len(cells.kind))
    for cell, (x, y, z) in enumerate(cells.centre):
        patch = Grid.covering(Box(x, y, x, y).pad(_NUCLEUS * cells.axes[cell].max()).clip(grid.box), grid.pixel_um)
        window = np.s_[patch.row : patch.row + patch.shape[0], patch.column : patch.column + patch.shape[1]]
        px, py = patch.centres(*np.indices(patch.shape))
        level = np.full_like(px, np.clip(z, -_HALF_THICKNESS_UM, _HALF_THICKNESS_UM))
        radial = cells.radial(np.array(cell), np.stack([px, py, level], axis=-1)) / _NUCLEUS
        if (radial < 1).sum() * grid.pixel_um**2 > 6:
            own = radial < closest[window]
            closest[window][own], labels[window][own] = radial[own], cell + 1
            stain[window][own] = brightness[cell] * (0.45 + 0.55 * np.sqrt(1 - radial[own] ** 2))
    stain *= np.exp(0.14 * _field(rng, grid, 0.5))
    stain = ndimage.gaussian_filter(stain, 1.1) + 0.12 * ndimage.gaussian_filter(stain, 12) + 0.02
    return (rng.poisson(stain * 400) * 8).astype(np.uint16), labels


def _draw_transcripts(rng: np.random.Generator, cells: _Cells, profiles: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each transcript's cell (from 0), gene and position."""
    n_cells = len(cells.kind)
    depth = np.array([t.transcripts for t in CELL_TYPES.values()])[cells.kind] * rng.lognormal(0.45, 0.3, n_cells)
    cell = np.repeat(np.arange(n_cells), rng.poisson(depth))
    ball = rng.normal(size=(len(cell), 3))
    ball *= (1.1 * rng.random(len(cell)) ** 0.4 / np.linalg.norm(ball, axis=1))[:, None]
    u, v, w = (ball * cells.axes[cell]).T
    cos, sin = np.cos(cells.angle[cell]), np.sin(cells.angle[cell])
    xyz = cells.centre[cell] + np.column_stack([cos * u - sin * v, sin * u + cos * v, w])
    rivals = KDTree(cells.centre).query(xyz, k=4)[1].clip(max=n_cells - 1)
    own = cells.radial(cell, xyz) <= cells.radial(rivals, xyz[:, None]).min(axis=1) + 1e-9
    kept = own & (np.abs(xyz[:, 2]) < _HALF_THICKNESS_UM)
    cell, xyz = cell[kept], xyz[kept]
    xyz[:, :2] += rng.normal(size=(len(cell), 2)) * np.where(rng.random(len(cell)) < 0.08, 3.0, 0.25)[:, None]
    cumulative = np.cumsum(profiles[cells.kind] * rng.gamma(4, size=(n_cells, len(GENES))), axis=1)
    steps = (cumulative / cumulative[:, -1:] + np.arange(n_cells)[:, None]).ravel()
    return cell, np.searchsorted(steps, cell + rng.random(len(cell))) - cell * len(GENES), xyz


def _add_diffuse(
    rng: np.random.Generator, cells: _Cells, transcripts: tuple[np.ndarray, ...], box: Box
) -> tuple[np.ndarray, ...]:
    """Add RNA that has drifted from the tumour, and lies in patches. `transcripts` is cell (from 1), gene and place."""
    cell, gene, xyz = transcripts
    grid = Grid.covering(box, 2.0)
    patches = _field(rng, grid, 14).clip(0, 2) / 2
    of_tumour = np.flatnonzero(np.append(False, cells.kind == _TYPE["Tumour"])[cell])
    sources = of_tumour[rng.random(len(of_tumour)) < _DIFFUSE_SHARE]
    places = xyz[sources] + rng.normal(0, _DIFFUSE_REACH_UM, (len(sources), 3))
    places[:, 2] = rng.uniform(-_HALF_THICKNESS_UM, _HALF_THICKNESS_UM, len(sources))
    kept = rng.random(len(sources)) < grid.sample(patches, places[:, 0], places[:, 1])
    return (
        np.append(cell, np.zeros(kept.sum(), int)),
        np.append(gene, gene[sources[kept]]),
        np.vstack([xyz, places[kept]]),
    )


def _reference(rng: np.random.Generator, profiles: np.ndarray) -> anndata.AnnData:
    kind = np.repeat(np.arange(len(profiles)), 150)
    rates = profiles[kind] * rng.gamma(4, 1 / 4, (len(kind), len(GENES))) * rng.lognormal(5.3, 0.3, (len(kind), 1))
    types = pd.Categorical.from_codes(kind, pd.Index(list(CELL_TYPES), dtype=object))
    obs = pd.DataFrame({"cell_type": types}, index=pd.Index([f"cell-{n}" for n in range(len(kind))], dtype=object))
    var = pd.DataFrame(index=pd.Index(GENES, dtype=object))
    return anndata.AnnData(sparse.csr_matrix(rng.poisson(rates).astype(np.float32)), obs=obs, var=var)


def simulate_tissue(*, seed: int = 0, size_um: tuple[float, float] = (640, 480)) -> Tissue:
    """Simulate a section of some width and height. The same seed gives the same tissue."""
    rng = np.random.default_rng(seed)
    box = Box(0, 0, *size_um)
    grid = Grid.covering(box, _PIXEL_UM)
    profiles, cells = type_profiles(rng), _place_cells(rng, box)
    dapi, nuclei = _draw_nuclei(rng, cells, grid)
    cell, gene, xyz = _draw_transcripts(rng, cells, profiles)

    n_loose = rng.poisson(_BACKGROUND_PER_UM2 * box.area)
    names = np.array([*GENES, *(f"NegControlProbe_{n:05}" for n in range(10))])
    loose_gene = np.where(
        rng.random(n_loose) < 0.05, rng.integers(len(GENES), len(names), n_loose), rng.choice(gene, n_loose)
    )
    loose_xyz = rng.uniform((0, 0, -_HALF_THICKNESS_UM), (*size_um, _HALF_THICKNESS_UM), (n_loose, 3))
    cell, gene, xyz = (
        np.append(cell + 1, np.zeros(n_loose, int)),
        np.append(gene, loose_gene),
        np.vstack([xyz, loose_xyz]),
    )
    cell, gene, xyz = _add_diffuse(np.random.default_rng([seed, 1]), cells, (cell, gene, xyz), box)
    rows = rng.permutation(np.flatnonzero(box.contains(xyz[:, 0], xyz[:, 1])))
    x, y, z = xyz[rows].astype(np.float32).T
    grown = grid.sample(nearest_labels(nuclei, 5 / _PIXEL_UM), x, y).astype(np.int32)
    transcripts = {
        "transcript_id": np.arange(len(rows), dtype=np.uint64) + 2**48,
        "cell_id": np.where(grown > 0, grown, -1),
        "overlaps_nucleus": (grid.sample(nuclei, x, y) > 0).astype(np.uint8),
        "feature_name": names[gene[rows]],
        "x_location": x,
        "y_location": y,
        "z_location": z + 15 + 0.004 * x + np.sin(y / 120),
        "qv": np.minimum(rng.normal(38, 11, len(rows)), 40).clip(0).astype(np.float32),
        "true_cell": cell[rows].astype(np.uint32),
    }
    cell_types = [list(CELL_TYPES)[kind] for kind in cells.kind]
    return Tissue(pa.table(transcripts), cell_types, dapi, _PIXEL_UM, _reference(rng, profiles))
