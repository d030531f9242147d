"""Draws one image beside the map of a model's evidence."""

from pathlib import Path

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.data.decoding.decode import decode
from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.images.breast import Window, breast_in
from oncofed.data.images.heat import overlaid
from oncofed.data.images.prepare import as_rgb, prepare, thumbnail
from oncofed.inference.loaded import LoadedModel
from oncofed.modalities.features import patches_of_pixels
from oncofed.modalities.heat import heat_of
from oncofed.modalities.marks import attention_on, with_marks
from oncofed.models.classifier import ImageClassifier, LesionClassifier


def explanation_of(loaded: LoadedModel, image: Path, toward: int) -> np.ndarray:
    """Returns the picture that `predict --explain` writes. toward: the label to explain."""
    model, preparation = loaded.classifier, loaded.metadata.preprocessing
    if not isinstance(model, ImageClassifier):
        raise OncofedError(f"{loaded.path} reads slides. `oncofed predict --explain` maps those.")
    try:
        whole = decode(image).pixels
    except UnreadableError as error:
        raise OncofedError(f"{image}: {error}") from None
    pixels = as_rgb(prepare(whole, preparation))
    if isinstance(model, LesionClassifier):
        attention = attention_on(model, patches_of_pixels(model, pixels[None])[0])
        window = breast_in(whole)[1] if preparation.crop_breast else Window()
        return with_marks(thumbnail(whole), window, pixels, attention)
    heat = heat_of(model, pixels, toward)
    return pixels if heat is None else np.hstack([pixels, overlaid(pixels, heat)])
