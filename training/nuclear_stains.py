"""Simulated nuclear stains with their labels, at 0.5 µm per pixel, for training the nucleus detector.

The aim is variety, not likeness to any one tissue: sizes, shapes, crowding, chromatin, focus, haze,
autofluorescence, resolution and noise are all drawn at random.
"""

import numpy as np
from scipy import ndimage

SIDE = 192


def _loguniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _field(rng, shape, width):
    step = max(int(width / 2), 1)
    coarse = rng.normal(size=(shape[0] // step + 2, shape[1] // step + 2))
    field = ndimage.gaussian_filter(coarse, width / step, mode="wrap")
    if step > 1:
        field = ndimage.zoom(field, step, order=1)
    field = field[: shape[0], : shape[1]]
    return (field - field.mean()) / (field.std() + 1e-9)


def _kind(rng):
    """A population of nuclei: epithelial, small and dense, or spindle-shaped."""
    radius, aspect, brightness = [
        (rng.uniform(5.5, 11), rng.uniform(1.1, 1.7), _loguniform(rng, 0.3, 1)),
        (rng.uniform(3.6, 6), rng.uniform(1.05, 1.6), _loguniform(rng, 0.6, 2)),
        (rng.uniform(3.4, 7), rng.uniform(1.8, 4), _loguniform(rng, 0.5, 1.8)),
    ][rng.choice(3, p=[0.45, 0.3, 0.25])]
    return {
        "radius": radius,
        "aspect": aspect,
        "brightness": brightness,
        "spacing": rng.choice([rng.uniform(0.68, 0.95), rng.uniform(0.85, 1.3), rng.uniform(1.2, 3)]),
        "grain": rng.uniform(0.04, 0.22),
        "spots": rng.uniform(0, 0.025) * (radius > 5),
        "rim": rng.uniform(-0.15, 0.35),
        "dome": rng.uniform(0, 0.7),
        "disorder": rng.choice([0.2, 0.5, 2]),
    }


def _place(rng, kinds):
    """Rows of y, x, the two half axes, angle and kind."""
    shape = (SIDE, SIDE)
    territory = np.argmax([_field(rng, shape, 24) for _ in kinds], axis=0)
    tissue = _field(rng, shape, 28) > rng.uniform(-2.5, 0.3)
    heading = rng.uniform(0, np.pi) + 0.7 * _field(rng, shape, 30)
    placed = np.zeros((0, 6))
    for _ in range(int(rng.choice([0, 40, 400, 1200], p=[0.02, 0.1, 0.38, 0.5]))):
        y, x = rng.uniform(0, SIDE, 2)
        number = territory[int(y), int(x)] if rng.random() < 0.88 else rng.integers(len(kinds))
        kind = kinds[number]
        radius = max(
            kind["radius"] * rng.lognormal(0, 0.17) * (1 if rng.random() < 0.85 else rng.uniform(0.5, 0.9)),
            2.6,
        )
        stretch = np.sqrt(max(kind["aspect"] * rng.lognormal(0, 0.2), 1))
        a, b = radius * stretch, max(radius / stretch, 1.9)
        angle = heading[int(y), int(x)] + rng.normal(0, kind["disorder"])
        dy, dx = placed[:, 0] - y, placed[:, 1] - x
        towards = np.arctan2(dy, dx)
        reach = np.hypot(a * np.cos(towards - angle), b * np.sin(towards - angle))
        reach += np.hypot(placed[:, 2] * np.cos(towards - placed[:, 4]), placed[:, 3] * np.sin(towards - placed[:, 4]))
        spacing = kind["spacing"] if rng.random() < 0.97 else 0.75
        if tissue[int(y), int(x)] and (np.hypot(dy, dx) > spacing * reach).all():
            placed = np.vstack([placed, [y, x, a, b, angle, number]])
    return placed


def _radial(rng, nucleus):
    """A window around a nucleus, and within it the distance from its centre, which is 1 on its outline."""
    y, x, a, b, angle, _ = nucleus
    window = tuple(slice(max(int(c - 1.3 * a - 7), 0), min(int(c + 1.3 * a + 8), SIDE)) for c in (y, x))
    dy, dx = np.mgrid[window] - np.array([y, x])[:, None, None]
    u = (dx * np.cos(angle) + dy * np.sin(angle)) / a
    v = (dy * np.cos(angle) - dx * np.sin(angle)) / b
    v = (v + rng.normal(0, 0.12 * min(a / b - 0.8, 2.5)) * (u**2 - 0.3)) * np.exp(rng.normal(0, 0.12) * u.clip(-1, 1))
    around, roughness = np.arctan2(v, u), rng.uniform(0.02, 0.16)
    wobble = sum(rng.normal(0, roughness / n) * np.cos(n * around + rng.uniform(0, 7)) for n in range(3, 7))
    return window, np.hypot(u, v) / (1 + wobble)


def simulate_stain(rng):
    """An image whose nuclei have a brightness of about 1, and its labels."""
    shape = (SIDE, SIDE)
    kinds = [_kind(rng) for _ in range(rng.integers(1, 4))]
    nuclei = _place(rng, kinds)
    radials = [_radial(rng, nucleus) for nucleus in nuclei]
    nearest, second = np.full((2, *shape), 9.0)
    for window, radial in radials:
        second[window] = np.minimum(second[window], np.maximum(nearest[window], radial))
        nearest[window] = np.minimum(nearest[window], radial)

    grain = _field(rng, shape, rng.uniform(0.5, 1.1)) + rng.uniform(0, 1) * _field(rng, shape, rng.uniform(1.5, 3))
    variety, defocus, stacking = rng.uniform(0.12, 0.5), rng.uniform(0, 0.4), rng.choice([0, rng.random(), 1])
    pressed, gap = rng.random() < 0.5, rng.uniform(-0.03, 0.12)
    labels, claim = np.zeros(shape, np.int32), np.zeros(shape)
    brightest, total = np.zeros((2, *shape))
    for number, (nucleus, (window, radial)) in enumerate(zip(nuclei, radials, strict=True), 1):
        kind, sharpness = kinds[int(nucleus[5])], nucleus[3]
        inside = 1 - radial
        if pressed:  # Neighbours flatten each other, where otherwise they lie one over the other.
            rival = np.where(radial <= nearest[window], second[window], nearest[window])
            inside = np.minimum(inside, (rival - radial - gap) / 2)
        stain = np.clip(inside * sharpness + 0.5, 0, 1) * np.exp(kind["grain"] * grain[window])
        stain *= 1 - kind["dome"] * (1 - np.sqrt(np.clip(1 - radial**2, 0, 1)))
        stain *= 1 + kind["rim"] * np.exp(-((inside * sharpness - 1).clip(0) ** 2) / 2)
        spots = (rng.random(radial.shape) < kind["spots"]) * rng.lognormal(1.2, 0.6, radial.shape)
        stain *= 1 + ndimage.gaussian_filter(spots, rng.uniform(0.6, 1.2))
        for _ in range(rng.poisson(0.6 * (sharpness > 5))):  # Nucleoli take little stain.
            hole = np.zeros(radial.shape)
            hole.flat[rng.choice(np.flatnonzero(radial <= max(0.6, radial.min())))] = 1
            hole = ndimage.gaussian_filter(hole, rng.uniform(1, 2.2))
            stain *= 1 - rng.uniform(0.2, 0.6) * hole / hole.max()
        brightness = kind["brightness"] * rng.lognormal(0, variety)
        if rng.random() < defocus:
            stain, brightness = (
                ndimage.gaussian_filter(stain, rng.uniform(0.7, 2)),
                brightness * rng.uniform(0.45, 1),
            )
        brightest[window] = np.maximum(brightest[window], brightness * stain)
        total[window] += brightness * stain
        wins = np.where(inside > (-gap / 2 if pressed else 0), brightness**0.3 * (1.1 - radial), 0) * (radial < 1)
        labels[window][wins > claim[window]] = number
        claim[window] = np.maximum(claim[window], wins)
    return _photograph(rng, brightest + stacking * (total - brightest)).astype(np.float32), labels


def _photograph(rng, stain):
    shape = stain.shape
    debris = (rng.random(shape) < rng.choice([0, 1e-4, 1e-3])) * rng.lognormal(0.3, 0.8, shape)
    stain = stain + ndimage.gaussian_filter(debris, rng.uniform(0.6, 1.3))
    haze = rng.choice([rng.uniform(0, 0.3), rng.uniform(0.3, 2.2)])
    image = ndimage.gaussian_filter(stain, rng.uniform(0.3, 1.0))
    for width in (3, 7, 16):
        image += haze * rng.uniform(0.1, 0.7) * ndimage.gaussian_filter(stain, width * rng.uniform(0.7, 1.4))
    # Cytoplasm and fibres glow faintly, with edges of their own.
    glow = np.clip(rng.uniform(0.5, 4) * (_field(rng, shape, rng.uniform(5, 25)) + rng.uniform(-1, 1.5)), 0, 1)
    fibres = ndimage.gaussian_filter(
        rng.normal(size=shape), rng.permutation([rng.uniform(1, 2.5), rng.uniform(1.5, 9)])
    )
    image += _loguniform(rng, 0.004, 0.16) * glow * np.exp(rng.uniform(0.05, 0.35) * fibres / fibres.std())
    return image * np.exp(rng.uniform(0, 0.25) * _field(rng, shape, 40))
