"""Train the nucleus detector on real and simulated stains. `training/README.md` has the commands."""

from typing import NamedTuple

import cv2
import numpy as np
import tifffile
import torch
from augment import degrade, directions_to_centres, random_view, warp_image, warp_labels
from command import make_parser, seed_run, train_and_save
from nuclear_stains import simulate_stain
from pancreas import read_crop
from torch.nn import functional
from unet import UNet, tensors

from situlab.segment.nuclei import DIAMETER_PX
from situlab.segment.stain import compress, range_of

SIDE = 112
BATCH = 8
N_SIMULATED = 250
# How often each source is drawn from.
SHARES = {"organs": 0.32, "dsb2018": 0.16, "pancreas": 0.32, "simulated": 0.2}


class Picture(NamedTuple):
    """A stain scaled from 0 to 1, its labels with -1 for unknown, and the (x, y) of places that show nuclei."""

    stain: np.ndarray
    labels: np.ndarray
    diameter_px: float
    places: np.ndarray


def typical_diameter(labels):
    areas = np.unique(labels[labels > 0], return_counts=True)[1]
    return 2 * np.sqrt(np.median(areas) / np.pi) if len(areas) else DIAMETER_PX


def picture(stain, labels):
    places = np.argwhere(labels[::3, ::3] > 0)[:, ::-1] * 3
    places = np.vstack([places, np.array(labels.shape[::-1]) / 2])
    return Picture(stain.astype(np.float32), labels.astype(np.float32), typical_diameter(labels), places)


def read_labelled(path):
    """A labelled image, made smaller if its nuclei have many more pixels than the network will see."""
    stain = tifffile.imread(path, key=0).astype(np.float32)
    labels = tifffile.imread(path, key=1).astype(np.float32)
    zoom = 1.4 * DIAMETER_PX / typical_diameter(labels)
    if zoom < 1:
        stain = cv2.resize(stain, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        labels = cv2.resize(labels, stain.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return picture(
        range_of([cv2.resize(stain, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)]).scale(stain), labels
    )


def read_pancreas(folder):
    """The bright parts of the true cells. Stain that is far from any of those may be a nucleus or not."""
    crop = read_crop(folder)
    unexplained = (crop.stain > 0.2) & (cv2.dilate(crop.nuclei, np.ones((5, 5))) == 0)
    return picture(crop.stain, np.where(unexplained, -1, crop.nuclei))


def simulated(rng):
    stain, labels = simulate_stain(rng)
    dark, bright = np.quantile(stain, [0.02, 0.98])
    return picture((stain - dark) / max(bright - dark, 0.5), labels)


def example(rng, source):
    """The stain and labels of one random view, and at half their resolution the directions to centres."""
    diameter_px = np.clip(DIAMETER_PX * rng.lognormal(0, 0.2 if rng.random() < 0.75 else 0.55), 6, 34)
    zoom = diameter_px / source.diameter_px
    size = np.array(source.stain.shape[::-1])
    inset = np.minimum(SIDE / 2 / zoom, size / 2)
    centre = source.places[rng.integers(len(source.places))] + rng.normal(0, SIDE / 4 / zoom, 2)
    if rng.random() < 0.2:  # It must also learn to find nothing where there is nothing.
        centre = rng.uniform(0, size)
    view = random_view(rng, centre.clip(inset, size - inset), zoom, SIDE)
    stain = warp_image(source.stain, view, SIDE)
    labels = warp_labels(source.labels, view, SIDE)
    if rng.random() < 0.04:
        stain, labels = 0 * stain, 0 * labels
    stain = (degrade(rng, stain) if rng.random() < 0.6 else stain) * rng.lognormal(0.05, 0.45)
    directions = directions_to_centres(labels).reshape(2, SIDE // 2, 2, SIDE // 2, 2).mean(axis=(2, 4))
    # Small nuclei count as much as large ones, though they have fewer pixels.
    areas = np.bincount(labels.clip(0).ravel()).clip(30)
    weights = np.where(labels > 0, np.sqrt(DIAMETER_PX**2 / areas[labels.clip(0)]), labels == 0)
    return compress(stain)[None].astype(np.float32), labels, directions, weights.astype(np.float32)


def losses(outputs, labels, directions, weights):
    """The errors in which pixels are in a nucleus, and in the way to its centre."""
    inside = (labels > 0).float()
    odds = functional.pixel_shuffle(outputs[:, :4], 2)[:, 0]
    presence = functional.binary_cross_entropy_with_logits(odds, inside, weights)
    misdirection = ((outputs[:, 4:] - directions) ** 2).sum(1) * functional.avg_pool2d(weights * inside, 2)
    return torch.stack([presence, 3 * misdirection.mean()])


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--leave-out", nargs="+", default=[], help="Organs not to train on.")
    arguments = parser.parse_args()
    rng = seed_run(arguments.seed)
    organs = sorted((arguments.data / "nuclei/organs").glob("*.tif"))
    sources = {
        "organs": [read_labelled(path) for path in organs if not any(n in path.name for n in arguments.leave_out)],
        "dsb2018": [read_labelled(path) for path in sorted((arguments.data / "nuclei/dsb2018").glob("*.tif"))],
        "pancreas": [read_pancreas(arguments.data / "pancreas" / name) for name in arguments.crops],
        "simulated": [simulated(rng) for _ in range(N_SIMULATED)],
    }
    pictures, chances = [], []
    for name, some in sources.items():
        # An image that shows more nuclei is drawn more often.
        weights = np.sqrt([len(np.unique(one.labels)) for one in some])
        pictures += some
        chances += list(SHARES[name] * weights / weights.sum())

    def next_batch():
        batch = tensors([example(rng, pictures[i]) for i in rng.choice(len(pictures), BATCH, p=chances)])
        return batch[:1], batch[1:]

    network = UNet(n_stains=1, n_planes=0, n_outputs=6, widths=(32, 48, 64), down=(1, 2, 4), up=(1, 1))
    train_and_save(network, next_batch, losses, arguments, input_names=("stains",))


if __name__ == "__main__":
    main()
