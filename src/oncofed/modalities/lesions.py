"""Images in which a finder first locates the lesion, which the head then judges."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import cv2
import numpy as np
import torch
from torch import Tensor

from oncofed.algorithms.heads.lesion_finder import FITS, patch_sums, solve_finder
from oncofed.base.progress import Advance, bar
from oncofed.base.seeds import stream
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.data.examples import Examples
from oncofed.data.images.cache import Cache, Key
from oncofed.data.images.made_up_masses import film_with_masses
from oncofed.data.images.prepare import as_rgb
from oncofed.modalities.features import images_at_once, padded, patches_of_pixels, pooled
from oncofed.modalities.image import Images
from oncofed.modalities.marks import attention_on, marks_on, with_marks
from oncofed.models.classifier import LesionClassifier
from oncofed.models.finder import FINDER
from oncofed.models.names import weights_of

_MADE_UP_FILMS = 128
_AND_FINDER = "+"  # parts the two digests of an identity


class Lesions(Images[LesionClassifier]):
    """The modality of images whose patches a lesion finder pools."""

    further_outputs: ClassVar = {"suspicion": "the finder's map over that input's patches"}

    def _computed(
        self,
        examples: Examples,
        chunk: list[int],
        size: int,
        stored_as: str | None,
        arithmetic: str,
    ) -> np.ndarray:
        return pooled(self.model, self.patches(examples, chunk, stored_as, arithmetic))

    def identity(self) -> str:
        finder = digest_of_tensors(weights_of(self.model).only([FINDER]).map(Tensor.cpu))
        return super().identity() + _AND_FINDER + finder

    def explanation(self, examples: Examples, index: int, label: int) -> np.ndarray:
        pixels = examples.pixels([index])
        attention = attention_on(self.model, patches_of_pixels(self.model, pixels)[0])
        return with_marks(*examples.whole(index), pixels[0], attention)

    def count_hits(self, examples: Examples, stored_as: str | None) -> np.ndarray:
        examples, hits = boxed(examples), 0
        for index, patches in enumerate(self.patches(examples, range(len(examples)), stored_as)):
            inside = examples.in_boxes(index)
            for x, y in marks_on(attention_on(self.model, patches))[:1]:
                hits += inside[int(y * inside.shape[0]), int(x * inside.shape[1])]
        return np.array([len(examples), hits, len(np.unique(examples.groups))], float)

    def graph(self, batch: Tensor) -> tuple[Tensor, ...]:
        finder, patches = self.model.finder, self.model.patches(batch)
        return finder(patches), finder.attention(patches)

    def learn_from_made_up_films(self, cache: Cache) -> None:
        """Fits the finder to made-up masses. No patient has a part, so it costs no privacy."""
        key = "made-up masses", _MADE_UP_FILMS, super().identity()
        fitted = cache.arrays(key, lambda: {FINDER: self._finder_of_made_up_films().numpy()})
        self.model.finder.weight.copy_(torch.tensor(fitted[FINDER]))

    def _finder_of_made_up_films(self) -> Tensor:
        (_, height, width, _), random = self.model.input_shape, stream(0, "made-up masses")
        films, weights = [], torch.zeros(len(self.model.finder.weight))
        with bar("Learning what a mass looks like", _MADE_UP_FILMS) as advance:
            for _ in range(_MADE_UP_FILMS):
                film, is_mass = film_with_masses(width, height, random)
                (patches,) = patches_of_pixels(self.model, as_rgb(film)[None])
                films.append(_to_fit(patches, is_mass))
                advance(1)
        for _ in range(FITS):
            weights = solve_finder(patch_sums(films, weights))
        return weights

    def patches(
        self,
        examples: Examples,
        indices: Sequence[int],
        stored_as: str | None,
        arithmetic: str = "float32",
    ) -> Iterator[np.ndarray]:
        """Yields each image's patches. They are cached apart from the finder, which folds refit.

        They take about 3 MB a film.
        """
        model, of_encoder = self.model, stored_as and stored_as.partition(_AND_FINDER)[0]

        def key(index: int) -> Key:
            return "patches", of_encoder, arithmetic, *examples.describe(index)

        size = images_at_once(model, model.input_shape)
        for chunk in (indices[start : start + size] for start in range(0, len(indices), size)):
            stored = {i: examples.cache.get_arrays(key(i)) if of_encoder else None for i in chunk}
            by_index = {i: arrays["patches"] for i, arrays in stored.items() if arrays}
            if missing := [index for index in chunk if index not in by_index]:
                computed = patches_of_pixels(model, padded(examples, missing, size), arithmetic)
                for index, patches in zip(missing, computed[: len(missing)], strict=True):
                    by_index[index] = np.ascontiguousarray(patches)
                    if of_encoder:
                        examples.cache.put_arrays(key(index), {"patches": by_index[index]})
            yield from (by_index[index] for index in chunk)

    def films_to_fit(
        self, examples: Examples, stored_as: str, arithmetic: str, advance: Advance
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yields each film as `patch_sums` takes it."""
        by_image = self.patches(examples, range(len(examples)), stored_as, arithmetic)
        for index, patches in enumerate(by_image):
            yield _to_fit(patches, examples.in_boxes(index))
            advance(1)


def _to_fit(patches: np.ndarray, is_lesion: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
    grid = patches.shape[:0:-1]
    shares = cv2.resize(is_lesion.astype(np.float32), grid, interpolation=cv2.INTER_AREA)
    rows = torch.tensor(patches).flatten(1)
    return rows[1:].T, torch.from_numpy(shares).flatten(), rows[0]


def boxed(examples: Examples) -> Examples:
    return examples.only(np.array([bool(image.boxes) for image in examples.images], bool))


def with_visible_box(examples: Examples) -> Examples:
    """Keeps the examples with a box that the crop has left in the picture."""
    examples = boxed(examples)
    return examples.only(np.array([examples.in_boxes(i).any() for i in range(len(examples))], bool))
