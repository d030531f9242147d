"""Draws made-up mammograms with made-up masses, from which a finder learns without any patient.

The tissue is noise with a power-law spectrum, as a breast's texture has (Burgess et al., 2001). A
mass is the shadow of a lumpy ball.
"""

import cv2
import numpy as np

_MASSES = 3  # on each film
_RADII = 0.032, 0.095  # the least and the most, as shares of the film's width
_CONTRASTS = 0.2, 0.5  # as shares of the way from the tissue's brightness to white


def film_with_masses(
    width: int, height: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a grey film, cropped to the breast as real ones are, and the mask of its masses."""
    rows, columns = np.mgrid[:height, :width]
    middle, reach = height * random.uniform(0.455, 0.545), height * random.uniform(0.48, 0.58)
    depth = (1 - np.hypot(columns / width, (rows - middle) / reach)).clip(0)  # from the skin
    thickness = 1 - np.exp(-depth * random.uniform(4, 10))
    density = random.uniform(80, 150) + random.uniform(12, 28) * _texture(width, height, random)
    film, is_mass = (20 + thickness * density).clip(0, 255), np.zeros((height, width), bool)
    places = np.argwhere((depth > 0.09) & (columns > 0.06 * width) & (rows > 0.11 * height))
    for row, column in random.choice(places, _MASSES):
        radius, stretch = width * np.exp(random.uniform(*np.log(_RADII))), random.uniform(0.8, 1.25)
        distance = np.hypot((columns - column) / stretch, (rows - row) * stretch) / radius
        lumps = _blurred(random.standard_normal(film.shape), radius * random.uniform(0.1, 0.4))
        outline = (1 + random.uniform(0.05, 0.25) * lumps / lumps.std()).clip(0.4)
        ball = np.sqrt((1 - (distance * outline) ** 2).clip(0))
        shadow = _blurred(ball, width * random.uniform(0.003, 0.012))
        film += shadow * (255 - film) * random.uniform(*_CONTRASTS)
        is_mass |= distance < 1.1
    return (film * (depth > 0)).astype(np.uint8), is_mass


def _texture(width: int, height: int, random: np.random.Generator) -> np.ndarray:
    frequencies = np.hypot(*np.meshgrid(np.fft.fftfreq(width), np.fft.fftfreq(height)))
    spectrum = np.fft.fft2(random.standard_normal((height, width)))
    field = np.fft.ifft2(spectrum / (frequencies + 2 / width) ** random.uniform(1.3, 1.7)).real
    return field / field.std()


def _blurred(field: np.ndarray, std: float) -> np.ndarray:
    return cv2.GaussianBlur(field.astype(np.float32), (0, 0), std)
