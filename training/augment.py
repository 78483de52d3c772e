"""Random changes of view and of image quality."""

import cv2
import numpy as np

cv2.setNumThreads(0)


def loguniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def blur(image, sigma):
    return cv2.GaussianBlur(image, (0, 0), sigma)


def random_field(rng, side, width):
    """Smooth noise with a spread of about 1, which changes over `width` pixels."""
    n = int(side / width) + 2
    return cv2.resize(rng.standard_normal((n, n), np.float32), (side, side), interpolation=cv2.INTER_CUBIC)


def random_view(rng, centre, zoom, side):
    """A 2 × 3 matrix that takes a source's (x, y) to a turned, mirrored and stretched square around `centre`."""
    first, second = rng.uniform(0, 2 * np.pi, 2)
    stretch = rng.lognormal(0, 0.08)
    linear = _turn(first) @ np.diag([zoom * stretch, rng.choice([-1, 1]) * zoom / stretch]) @ _turn(second)
    return np.column_stack([linear, (side - 1) / 2 - linear @ centre])


def _turn(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def warp_image(image, view, side):
    return cv2.warpAffine(image, view, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def warp_labels(labels, view, side):
    """Labels, which are float32 for OpenCV's sake, as integers. Beyond the source they are -1."""
    return cv2.warpAffine(labels, view, (side, side), flags=cv2.INTER_NEAREST, borderValue=-1).astype(np.int32)


def degrade(rng, image):
    """What another tissue, microscope and camera could do to a stain that is scaled from 0 to 1."""
    side = len(image)
    image = image.clip(0) ** rng.lognormal(0, 0.15)
    image *= np.exp(rng.uniform(0, 0.25) * random_field(rng, side, 50))
    if rng.random() < 0.4:  # Light from other planes, as in a maximum projection.
        haze = rng.uniform(0.1, 0.6)
        image = (1 - 0.6 * haze) * image + haze * blur(image, rng.uniform(2, 7))
    if rng.random() < 0.4:  # Autofluorescence, which is mottled or fibrous.
        glow = (random_field(rng, side, loguniform(rng, 10, 150)) + rng.uniform(0, 3)).clip(0, 1.5)
        mottle = sum(rng.uniform(0, 0.25) * random_field(rng, side, rng.uniform(1, 2) * width) for width in (2, 5))
        grain = cv2.blur(mottle, (1, int(rng.choice([1, 1, 9]))))
        image += loguniform(rng, 0.02, 0.25) * glow * np.exp(grain) * (1 - 0.7 * image.clip(0, 1))
    if rng.random() < 0.3:
        image = blur(image, rng.uniform(0.4, 1.3))
    if rng.random() < 0.25:  # Larger pixels.
        small = round(side / rng.uniform(1.2, 2.3))
        image = cv2.resize(image, (small, small), interpolation=cv2.INTER_AREA)
    noise = rng.standard_normal(image.shape, np.float32)
    image = image + loguniform(rng, 0.003, 0.08) * np.sqrt(image.clip(0) + rng.uniform(0, 0.5)) * noise
    if rng.random() < 0.1:  # Saturation.
        image = np.minimum(image, rng.uniform(0.6, 1.2))
    if rng.random() < 0.15:  # Few grey levels.
        levels = rng.uniform(8, 40)
        image = np.round(image * levels) / levels
    return cv2.resize(image.astype(np.float32), (side, side), interpolation=cv2.INTER_CUBIC)


def directions_to_centres(labels):
    """For each labelled pixel the way (down, across) to its object's centre, of length 1 but for the last pixel."""
    flat = labels.clip(0).ravel()
    places = np.indices(labels.shape).reshape(2, -1)
    sizes = np.bincount(flat).clip(1)
    offsets = np.stack([(np.bincount(flat, place) / sizes)[flat] - place for place in places])
    directions = offsets / np.maximum(np.hypot(*offsets), 1.5) * (flat > 0)
    return directions.reshape(2, *labels.shape).astype(np.float32)
