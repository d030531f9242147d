"""Makes the features of slides' tiles, by a frozen encoder. Each slide's go into one file."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.outputs import remove_abandoned
from oncofed.base.progress import Advance, announce, bar
from oncofed.base.tensor_file import digest_of_tensors
from oncofed.base.wording import counted
from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.images.cache import Cache
from oncofed.data.images.pixels import load, prepared
from oncofed.data.images.prepare import as_rgb, prepare
from oncofed.data.records import BagInfo, Image, Problem
from oncofed.data.settings import SlideSettings, SourceSettings
from oncofed.data.slides import feature_files, reading
from oncofed.data.slides.bags import tissue_in
from oncofed.data.slides.kinds import MOST_FEATURES, BagKind, Embedding
from oncofed.data.slides.tile_rows import slides_from_tiles
from oncofed.data.survey import Survey, refuse_unusable
from oncofed.modalities import features
from oncofed.models.classifier import ImageClassifier, build_classifier
from oncofed.models.hub.names import shown
from oncofed.models.names import HEAD_TENSORS, weights_of
from oncofed.models.settings import WITH_A_FINDER, ModelSettings
from oncofed.study.checking import checked
from oncofed.study.schema import Study
from oncofed.study.settings import InferenceSettings
from oncofed.training.hardware import using
from oncofed.training.learner import place

_TILES_AT_ONCE, _MOST_READERS = 64, 8
_Tile = TypeVar("_Tile")


def embedding_of(study: Study) -> Embedding:
    if study.pooling in WITH_A_FINDER:
        raise OncofedError(
            f"--boxes and --pooling {study.pooling} are for single images. Leave them out."
        )
    values = study.model_dump(include=set(Embedding.model_fields))
    values["seed"] = study.seed if study.weights == "none" else 0
    values["tile_microns"] = None if study.bag else study.tile_microns
    values["site_column"] = study.site_column if study.bag else None
    values["arithmetic"] = "bfloat16" if study.arithmetic == "bfloat16" else "float32"
    return Embedding(**values)


class Embedder:
    """Runs a frozen encoder over tiles, and stores their features."""

    def __init__(self, model: ImageClassifier, embedding: Embedding, threads: int) -> None:
        self._model, self._embedding, self._threads = model, embedding, threads
        self.kind = _kind_of(model, embedding)

    def of_slide(
        self, slide: Path, info: BagInfo, settings: SlideSettings, out: Path, advance: Advance
    ) -> None:
        """Writes the features of a slide's tissue tiles to `out`. Raises `UnreadableError`."""
        places = tissue_in(slide, settings, Cache()).places
        with reading.opened(slide, settings) as opened:

            def read(place: list[int]) -> np.ndarray:
                column, row = place
                tile = opened.tile(column, row, *self._embedding.width_and_height)
                return prepare(tile, self._embedding)

            feature_files.write(
                out,
                self.of_tiles(read, places.tolist(), advance),
                self.kind,
                info.picture,
                self.made_from(info, settings),
                places * opened.side,
                opened.attributes(self._embedding.width_and_height[0]),
            )

    def of_tiles(
        self, read: Callable[[_Tile], np.ndarray], tiles: Sequence[_Tile], advance: Advance
    ) -> Iterator[np.ndarray]:
        """Yields batches of (tiles, features), and reads the next while the encoder works."""
        with ThreadPoolExecutor(min(self._threads, _MOST_READERS)) as readers:
            upcoming = readers.map(read, tiles[:_TILES_AT_ONCE])
            for start in range(_TILES_AT_ONCE, len(tiles) + _TILES_AT_ONCE, _TILES_AT_ONCE):
                pixels = np.stack([as_rgb(tile) for tile in upcoming])
                upcoming = readers.map(read, tiles[start : start + _TILES_AT_ONCE])
                encoded = features.of_pixels(self._model, pixels, self._embedding.arithmetic)
                if not np.isfinite(encoded).all():
                    raise OncofedError(
                        "The encoder's features are not finite. Choose other --weights."
                    )
                advance(len(pixels))
                yield encoded

    def made_from(self, info: BagInfo, settings: SlideSettings) -> list[object]:
        """Returns all that decides a slide's features."""
        how = self.kind.identity, self._embedding.arithmetic, settings.microns_per_pixel
        return [info.digest, info.tiles, *how]

    def in_cache(self, made_from: list[object], write: Callable[[Path], None]) -> Path:
        """Returns the cache's file of those features, which is written first if need be."""
        cache, key = Cache(), ("tiles", *made_from)
        with suppress(UnreadableError):
            if cache.has(key) and feature_files.examine(cache.file(key)):
                return cache.file(key)
        remove_abandoned(cache.file(key).parent)  # a killed command left this slide's there
        write(cache.file(key))
        return cache.file(key)


@contextmanager
def embedder_for(embedding: Embedding, hardware: Study | InferenceSettings) -> Iterator[Embedder]:
    with using(hardware) as device:
        model = _encoder(embedding, hardware.fast_layers)
        place(model, device, fast_layers=hardware.fast_layers, batch_size=hardware.batch_size)
        yield Embedder(model, embedding, hardware.reading_threads)


@lru_cache(1)  # since a worker is given one slide at a time
def _encoder(embedding: Embedding, _fast_layers: bool) -> ImageClassifier:
    settings = checked(ModelSettings, embedding.model_dump(include=set(ModelSettings.model_fields)))
    model = build_classifier(settings, *embedding.width_and_height, embedding.seed)
    if (width := model.head.in_features) > MOST_FEATURES:
        raise OncofedError(
            f"{shown(embedding.model)} gives {width:,} features a tile, past the limit of "
            f"{MOST_FEATURES:,}. Use --pooling last."
        )
    return model


def _kind_of(model: ImageClassifier, embedding: Embedding) -> BagKind:
    weights = weights_of(model).without(HEAD_TENSORS).map(lambda tensor: tensor.cpu().contiguous())
    # Tables of positions are interpolated, and so may differ in their last bits between machines.
    weights = weights.without(n for n in weights if "pos_embed" in n or "relative_position" in n)
    how = model.pooling.name, embedding.views, embedding.scaling, embedding.tile_microns
    text = f"{digest_of_tensors(weights)}{how}{embedding.preparation.model_dump_json()}"
    scale = f" of {embedding.tile_microns:g} µm" if embedding.tile_microns else ""
    name = f"{shown(embedding.model)} ({model.pooling.name})"
    return BagKind(
        width=model.head.in_features,
        encoder=f"{name} on {embedding.image_size} pixels{scale}",
        identity=hashlib.sha256(text.encode()).hexdigest()[:12],
        embedding=embedding,
    )


def with_features(
    survey: Survey,
    embedding: Embedding,
    settings: SourceSettings,
    hardware: Study | InferenceSettings,
) -> Survey:
    """Returns the survey with each example a bag of features, from slides or rows of tiles."""
    if survey.holds_bags:
        if settings.bag:
            raise OncofedError("--bag joins single tiles, but DATA holds slides. Leave it out.")
        if not survey.lacks_features:
            return survey
    survey = replace(survey, warnings=list(survey.warnings), unreadable=list(survey.unreadable))
    with embedder_for(embedding, hardware) as embedder:
        embed = _of_slides if survey.holds_bags else _of_tile_rows
        survey.images = list(embed(survey, embedder, settings))
    if not (settings.skip_unreadable and survey.images):
        refuse_unusable(survey.unusable)
    survey.settle_kind()
    return survey


def _of_slides(survey: Survey, embedder: Embedder, settings: SourceSettings) -> Iterator[Image]:
    slides = [i.info for i in survey.images if isinstance(i.info, BagInfo) and not i.info.kind]
    tiles = sum(info.tiles for info in slides)
    announce(
        f"Embedding {counted(tiles, 'tile')} of {counted(len(slides), 'slide')}, unless cached."
    )
    with bar("Embedding", tiles) as advance:
        for image in survey.images:
            info = image.info
            assert isinstance(info, BagInfo)
            try:
                yield replace(image, info=embedded(image.path, info, embedder, settings, advance))
            except UnreadableError as error:
                survey.unreadable.append(Problem(str(image.path), str(error)))


def embedded(
    slide: Path, info: BagInfo, embedder: Embedder, settings: SlideSettings, advance: Advance
) -> BagInfo:
    """Returns a slide's info, with any lacking features cached. Raises `UnreadableError`."""
    if info.kind:
        return info
    write = partial(embedder.of_slide, slide, info, settings, advance=advance)
    file = embedder.in_cache(embedder.made_from(info, settings), write)
    return replace(info, features=file, kind=embedder.kind)


def _of_tile_rows(survey: Survey, embedder: Embedder, settings: SourceSettings) -> Iterator[Image]:
    assert settings.bag and embedder.kind.embedding
    cache, view = Cache(), prepared(embedder.kind.embedding)
    slides = slides_from_tiles(
        survey.images, survey.sources, settings.bag, is_named=bool(survey.classes)
    )
    with bar("Embedding", len(survey.images)) as advance:
        for slide, tiles in slides:
            pictures = " ".join(tile.info.picture for tile in tiles)
            digest = hashlib.sha256(pictures.encode()).hexdigest()[:32]
            info = BagInfo(digest, digest, "tiles", 0, 0, True, None, tiles=len(tiles))
            batches = embedder.of_tiles(lambda t: load(t, cache, view)["pixels"], tiles, advance)
            write = partial(feature_files.write, batches=batches, kind=embedder.kind, slide=digest)
            file = embedder.in_cache(embedder.made_from(info, settings), write)
            yield replace(slide, info=replace(info, features=file, kind=embedder.kind))
