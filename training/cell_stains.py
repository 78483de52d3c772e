"""Imperfect boundary and interior stains, drawn from true cells.

Real ones mark some cells and miss others, break off along a membrane, blur, and show things that are no cells.
"""

import cv2
import numpy as np
from augment import blur, loguniform, random_field


def _displaced(rng, cells):
    """The cells moved by about a pixel, since an outline never lies exactly on its stain."""
    side = len(cells)
    rows, columns = np.indices(cells.shape)
    reach = rng.uniform(0.5, 1.4)
    rows = np.rint(rows + reach * random_field(rng, side, 8)).astype(int).clip(0, side - 1)
    columns = np.rint(columns + reach * random_field(rng, side, 8)).astype(int).clip(0, side - 1)
    return cells[rows, columns].clip(0)


def _brightness(rng, cells, share_marked):
    """How strongly each pixel's cell takes a stain. Neighbours tend to be alike."""
    level = rng.lognormal(0, rng.uniform(0.15, 0.6), cells.max() + 1).astype(np.float32)
    level[rng.random(len(level)) > share_marked] *= 0.1
    level[0] = 0
    regions = 1 / (1 + np.exp(-3 * (random_field(rng, len(cells), 60) + rng.uniform(-0.5, 1.5))))
    return level[cells] * regions


def _edges(labels):
    edges = np.zeros(labels.shape, np.float32)
    edges[1:][labels[1:] != labels[:-1]] = 1
    edges[:, 1:][labels[:, 1:] != labels[:, :-1]] = 1
    return edges


def _photograph(rng, stain):
    side = len(stain)
    stain = stain * np.exp(rng.uniform(0.05, 0.35) * random_field(rng, side, rng.uniform(2, 5)))
    stain = blur(stain, rng.uniform(0.5, 1.4)) + rng.uniform(0.1, 1) * blur(stain, rng.uniform(2.5, 6))
    stain /= max(np.quantile(stain[::3, ::3], 0.98), 0.3) * rng.lognormal(0.1, 0.4)
    stain += rng.uniform(0, 0.25) * (random_field(rng, side, 50) + 0.7).clip(0)
    return stain + loguniform(rng, 0.005, 0.06) * rng.standard_normal(stain.shape, np.float32)


def _fibres(rng, side, width):
    """Lines that belong to no outline, such as membranes in another plane."""
    lines = np.exp(-((random_field(rng, side, width) / 0.15) ** 2))
    return lines * (random_field(rng, side, 14) - rng.uniform(0, 1)).clip(0, 1)


def boundary_stain(rng, cells, nuclear):
    side = len(cells)
    moved = _displaced(rng, cells)
    level = _brightness(rng, moved, rng.uniform(0.3, 1))
    membranes = _edges(moved) * cv2.dilate(level, np.ones((3, 3)))
    # Membranes are faint where they lie at a slant, and often on a cell's free side.
    membranes *= np.exp(rng.uniform(0.3, 0.9) * random_field(rng, side, rng.uniform(5, 12)))
    membranes *= np.where(cv2.erode((moved > 0).astype(np.uint8), np.ones((3, 3))), 1, rng.uniform(0.1, 1))
    cytoplasm = rng.uniform(0, 0.5) * level * (1 - rng.uniform(0.4, 1) * (1.5 * blur(nuclear, 1)).clip(0, 1))
    stray = rng.uniform(0, 0.8) * _fibres(rng, side, rng.uniform(9, 18)) * (blur(level, 6) + 0.1)
    return _photograph(rng, (membranes + cytoplasm + stray).astype(np.float32))


def interior_stain(rng, cells, nuclear):
    side = len(cells)
    moved = _displaced(rng, cells)
    level = blur(_brightness(rng, moved, rng.uniform(0.6, 1)), rng.uniform(0.5, 2.5))
    level *= 1 - rng.uniform(0, 0.8) * blur(_edges(moved), 1.2) * (random_field(rng, side, 10) + 0.5).clip(0, 1)
    level *= 1 - rng.uniform(-0.3, 0.9) * (1.5 * blur(nuclear, 1)).clip(0, 1)
    level *= np.exp(rng.uniform(0.1, 0.4) * random_field(rng, side, rng.uniform(5, 12)))
    # Cytoplasm that the true outlines leave out takes the stain too.
    between = rng.uniform(0, 0.9) * blur(level, 5) * blur((moved == 0).astype(np.float32), 1)
    stray = rng.uniform(0, 1) ** 2 * _fibres(rng, side, rng.uniform(12, 30))
    return _photograph(rng, (level + between + stray).astype(np.float32))
