"""Train the nucleus detector on simulated stains. No real image is used.

    python training/train_nuclei.py src/situlab/segment/nuclei.npz

It needs PyTorch, which situlab itself does not. `situlab.segment.network` runs the same layers in numba.
"""

import argparse

import numpy as np
import torch
from scipy import ndimage
from stains import SIDE, degrade, simulate_stain
from torch import nn
from torch.nn import functional

WIDTHS = (8, 24, 40, 56)
CROP, BATCH, POOL = 80, 8, 400


def convolution(n_in, n_out, size=3):
    return nn.Sequential(nn.Conv2d(n_in, n_out, size, padding=size // 2, bias=False), nn.BatchNorm2d(n_out), nn.ReLU())


class Network(nn.Module):
    """A small U-Net, whose outputs are the log odds of a nucleus and the direction (y, x) to its centre."""

    def __init__(self):
        super().__init__()
        steps = list(zip((1, *WIDTHS), WIDTHS, strict=False))
        self.down = nn.ModuleList(nn.Sequential(convolution(a, b), convolution(b, b)) for a, b in steps)
        self.narrow = nn.ModuleList(convolution(b, a, 1) for a, b in steps[1:])
        self.up = nn.ModuleList(convolution(a, a) for a, _ in steps[1:])
        self.head = nn.Conv2d(WIDTHS[0], 3, 3, padding=1)

    def forward(self, x):
        skips = []
        for level, block in enumerate(self.down):
            skips.append(x := block(functional.max_pool2d(x, 2) if level else x))
        for level in reversed(range(len(self.up))):
            x = self.up[level](skips[level] + functional.interpolate(self.narrow[level](x), scale_factor=2))
        return self.head(x)

    def save(self, path):
        """Write each convolution with its batch normalisation folded in."""
        layers = {f"down{i}{j}": block[j] for i, block in enumerate(self.down) for j in range(2)}
        layers |= {f"{name}{i}": layer for name in ("narrow", "up") for i, layer in enumerate(getattr(self, name))}
        arrays = {"head": (self.head.weight, self.head.bias)}
        for name, (conv, norm, _) in layers.items():
            scale = norm.weight / torch.sqrt(norm.running_var + norm.eps)
            arrays[name] = conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
        named = {
            f"{n}.{part}": t for n, pair in arrays.items() for part, t in zip(("weight", "bias"), pair, strict=True)
        }
        np.savez_compressed(
            path, **{name: t.detach().contiguous().numpy().astype(np.float16) for name, t in named.items()}
        )


def example(rng):
    image, labels = simulate_stain(rng)
    centres = np.zeros((labels.max() + 1, 2))
    present = np.unique(labels)[1:]
    if len(present):
        centres[present] = ndimage.center_of_mass(labels > 0, labels, present)
    offset = np.moveaxis(centres[labels], -1, 0) - np.indices(labels.shape)
    direction = offset / np.maximum(np.hypot(*offset), 1.5) * (labels > 0)
    # Where two nuclei meet, the direction matters most.
    meeting = ndimage.maximum_filter(labels, 5) > ndimage.minimum_filter(np.where(labels > 0, labels, 10**6), 5)
    return (
        image,
        np.stack([labels > 0, *direction, 1 + meeting]).astype(np.float32),
        np.quantile(image, [0.02, 0.98]),
    )


def crop(rng, pool):
    image, target, (low, high) = pool[rng.integers(len(pool))]
    top, left = rng.integers(0, SIDE - CROP + 1, 2)
    window = np.s_[..., top : top + CROP, left : left + CROP]
    image, target = degrade(rng, image[window]), target[window].copy()
    # The same transform as `situlab.segment.nuclei`, with the errors that a whole slide's range brings.
    image = (image - low * rng.random()) / (max(high, 0.5) * rng.lognormal(0, 0.45))
    image = np.log(image.clip(0) + 0.1) + 1
    for axis in (0, 1):
        if rng.random() < 0.5:
            image, target = np.flip(image, axis), np.flip(target, axis + 1)
            target[axis + 1] *= -1
    if rng.random() < 0.5:
        image, target = image.T, target[[0, 2, 1, 3]].transpose(0, 2, 1)
    return image[None], target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--steps", type=int, default=14_000)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = Network().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=arguments.steps, pct_start=0.05)
    pool, losses = [example(rng) for _ in range(40)], []
    for step in range(1, arguments.steps + 1):
        if step % 8 == 0:
            pool = [*pool[-POOL:], example(rng)]
        images, target = (
            torch.tensor(np.stack(part), dtype=torch.float32)
            for part in zip(*(crop(rng, pool) for _ in range(BATCH)), strict=True)
        )
        output = network(images.to(memory_format=torch.channels_last))
        misdirection = ((output[:, 1:] - target[:, 1:3]) ** 2).sum(1) * target[:, 3] * (0.1 + target[:, 0])
        loss = functional.binary_cross_entropy_with_logits(output[:, 0], target[:, 0]) + 2 * misdirection.mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        if step % 250 == 0 or step == arguments.steps:
            print(f"step {step}: loss {np.mean(losses[-250:]):.4f}", flush=True)
            network.save(arguments.output)


if __name__ == "__main__":
    main()
