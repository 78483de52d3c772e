"""Cutting a section into tiles, and choosing the windows that a method is fitted on."""

import math
from dataclasses import dataclass

import numpy as np

from situlab.model.geometry import BLOCK_UM, Box, blocks_in
from situlab.model.section import Section

_TRANSCRIPTS_PER_TILE = 700_000
_FEWEST_TILES = 6


@dataclass(frozen=True)
class Tiling:
    """Square tiles with a side of `side` blocks, on a lattice that is moved by `shift` blocks."""

    side: int
    shift: int = 0

    @classmethod
    def choose(cls, section: Section) -> "Tiling":
        """Tiles that fit in memory and leave work for several cores. The machine plays no part."""
        sizes = np.sort(section.transcripts.block_sizes)
        if not len(sizes):
            return cls(4)
        # The block that the middle transcript lies in, so that stray ones do not count.
        typical = sizes[np.searchsorted(np.cumsum(sizes), sizes.sum() / 2)]
        side = math.isqrt(int(min(_TRANSCRIPTS_PER_TILE, sizes.sum() / _FEWEST_TILES) / typical))
        return cls(min(max(side, 1 if typical > _TRANSCRIPTS_PER_TILE / 4 else 2), 8))

    def tile_of(self, blocks: np.ndarray) -> np.ndarray:
        return (blocks - self.shift) // self.side

    def tiles(self, blocks: np.ndarray) -> dict[tuple[int, int], Box]:
        """The box of each tile, by (column, row), that holds one of the blocks; in reading order."""
        tiles = {}
        for row, column in np.unique(self.tile_of(blocks)[:, ::-1], axis=0).tolist():
            x, y = ((n * self.side + self.shift) * BLOCK_UM for n in (column, row))
            tiles[column, row] = Box(x, y, x + self.side * BLOCK_UM, y + self.side * BLOCK_UM)
        return tiles


def sample_boxes(section: Section) -> list[Box]:
    """Every occupied block whose middle is not excluded, or else that is not wholly, in a fixed random order.

    It favours blocks by their number of transcripts. A block's draw depends on its own position alone, so a stray
    block does not reshuffle the others.
    """
    blocks, weights = section.transcripts.blocks, section.transcripts.block_sizes
    if not len(blocks):
        blocks = blocks_in(section.bounds)
        weights = np.ones(len(blocks))
    if exclusion := section.exclusion:
        kept = ~exclusion.contains(*((blocks + 0.5) * BLOCK_UM).T)
        if not kept.any():
            kept = np.array([not exclusion.covers(Box(x, y, x + BLOCK_UM, y + BLOCK_UM)) for x, y in blocks * BLOCK_UM])
        blocks, weights = blocks[kept], weights[kept]
    mixed = ((blocks[:, 0] << 32) + blocks[:, 1] + 1).astype(np.uint64)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(31)
    # Sorting exponential draws over weights samples without replacement.
    order = np.argsort(-np.log((mixed + 1.0) / 2.0**64) / weights, kind="stable")
    return [Box(x, y, x + BLOCK_UM, y + BLOCK_UM) for x, y in (blocks[order] * BLOCK_UM).tolist()]
