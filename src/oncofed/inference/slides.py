"""Scores unlabelled slides: whole ones, files of their features, or a table's rows of tiles."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from oncofed.base.errors import OncofedError
from oncofed.base.events import log
from oncofed.base.grouping import gather
from oncofed.base.progress import Advance, bar
from oncofed.data.columns.cells import column_of
from oncofed.data.decoding.decode import decode
from oncofed.data.decoding.decoded import UnreadableError
from oncofed.data.images.cache import Cache
from oncofed.data.images.prepare import prepare
from oncofed.data.records import BagInfo, Cells
from oncofed.data.settings import SlideSettings
from oncofed.data.slides import feature_files
from oncofed.data.slides.bags import (
    chunks_of,
    examine_bags,
    is_a_further_level,
    tissue_in,
)
from oncofed.data.slides.tile_rows import paths_of_slides
from oncofed.data.sources.labels import plain
from oncofed.data.sources.listing import FEATURE_SUFFIXES
from oncofed.data.sources.patients import spelt_plainly
from oncofed.data.tables.values import value_of
from oncofed.inference.heat_maps import write_heat_map
from oncofed.inference.loaded import LoadedModel, Prediction
from oncofed.inference.plausibility import (
    FeatureProblem,
    TileSummary,
    alarm_on_slides,
    doubts_on,
    summary_of,
)
from oncofed.models.bags import BagClassifier
from oncofed.runs.embedding import Embedder, embedded, embedder_for
from oncofed.training.hardware import using
from oncofed.training.outputs import logits_from


@dataclass(frozen=True)
class ListedExample:
    place: int  # among all that were given
    row: Prediction  # without its scores
    cells: Cells
    covariates: np.ndarray


def predict_slides(
    loaded: LoadedModel, listed: list[ListedExample], maps: Path | None
) -> dict[int, Prediction]:
    """Returns each slide's result, by the place of its file or of its first tile."""
    with ExitStack() as stack:
        slides, bags = _Slides(loaded, maps, stack), loaded.metadata.bags
        has_tiles = all(own.row.path.suffix.lower() not in FEATURE_SUFFIXES for own in listed)
        column = has_tiles and bags and bags.embedding and bags.embedding.bag
        found = dict(slides.of_tile_rows(listed, column) if column else slides.of_files(listed))
        doubts = slides.doubts()
    for alarm in alarm_on_slides([found[place].name for place in doubts]):
        log.warning(alarm)
    return found | {place: _doubted(found[place], doubt) for place, doubt in doubts.items()}


def _doubted(row: Prediction, doubt: FeatureProblem) -> Prediction:
    if doubt.voids_the_score:
        row = replace(row, probability=None, predicted=None, probabilities=None)
    return replace(row, problem=doubt.problem)


class _Slides:
    def __init__(self, loaded: LoadedModel, maps: Path | None, stack: ExitStack) -> None:
        assert isinstance(loaded.classifier, BagClassifier)
        self._loaded, self._maps, self._stack = loaded, maps, stack
        self._model = loaded.classifier.to(stack.enter_context(using(loaded.settings)))
        self._summaries: dict[int, TileSummary] = {}

    def doubts(self) -> dict[int, FeatureProblem]:
        """Those on the slides that were scored, by their places."""
        doubts = doubts_on(self._model, list(self._summaries.values()))
        return {place: own for place, own in zip(self._summaries, doubts, strict=True) if own}

    @cached_property
    def _embedder(self) -> Embedder:
        loaded = self._loaded
        embedder = self._stack.enter_context(embedder_for(loaded.embedding, loaded.settings))
        loaded.check_kind({"the encoder here": embedder.kind})
        return embedder

    def of_files(self, listed: list[ListedExample]) -> Iterator[tuple[int, Prediction]]:
        settings, seen = self._loaded.slide_settings, set[object]()
        paths = [own.row.path for own in listed]
        infos = self._fitting(examine_bags(paths, settings, Cache(), settings.reading_threads))
        sound = {
            str(p): own for p, own in zip(paths, infos, strict=True) if isinstance(own, BagInfo)
        }
        for warning in self._loaded.check_kind(
            {p: own.kind for p, own in sound.items() if own.kind}
        ):
            log.warning(warning)
        with bar("Predicting", sum(info.tiles for info in sound.values())) as advance:
            for own, info in zip(listed, infos, strict=True):
                if isinstance(info, UnreadableError):
                    yield own.place, replace(own.row, problem=str(info))
                elif not is_a_further_level(own.row.path, info, seen):
                    yield own.place, self._of_file(own, info, settings, advance)

    def _fitting(self, infos: list[BagInfo | UnreadableError]) -> list[BagInfo | UnreadableError]:
        """Among files that fit the model, one of another width is that file's fault alone."""
        width = len(self._model.tile_mean)
        widths = [own.kind.width if isinstance(own, BagInfo) and own.kind else 0 for own in infos]
        cure = f"the model reads {width:,}. Check its encoder, and that each row is a tile."
        return [
            UnreadableError(f"it has {own:,} features a tile, but {cure}")
            if width in widths and own not in (0, width)
            else info
            for info, own in zip(infos, widths, strict=True)
        ]

    def _of_file(
        self, own: ListedExample, info: BagInfo, settings: SlideSettings, advance: Advance
    ) -> Prediction:
        if info.kind:
            advance(info.tiles)
            return self._scored(own, info)
        try:
            info = embedded(own.row.path, info, self._embedder, settings, advance)
            return self._scored(own, info, tissue_in(own.row.path, settings, Cache()).thumbnail)
        except UnreadableError as error:
            return replace(own.row, problem=str(error))

    def of_tile_rows(
        self, listed: list[ListedExample], column: str
    ) -> Iterator[tuple[int, Prediction]]:
        cells = column_of([own.cells for own in listed], column)
        if lacking := [own.row.path for own, cell in zip(listed, cells, strict=True) if not cell]:
            raise OncofedError(
                f'This model scores the tiles that share a "{column}" together, and {lacking[0]} '
                "has none. Give a table with that column filled in."
            )
        self._loaded.check_sites([own.cells for own in listed])
        sites = (own.row.site or "" for own in listed)
        rows = list(zip(listed, sites, (cell or "" for cell in cells), strict=True))

        def slide_of(row: tuple[ListedExample, str, str]) -> tuple[object, ...]:
            own, site, cell = row
            return own.row.source, plain(site), spelt_plainly(own.row.patient), value_of(cell)

        slides = gather(rows, slide_of).values()
        titles = paths_of_slides(
            [
                ((own.row.source or own.row.path).parent, site, own.row.patient, cell)
                for (own, site, cell), *_ in slides
            ]
        )
        embedder, preparation = self._embedder, self._loaded.embedding

        def read(path: Path) -> np.ndarray:
            try:
                return prepare(decode(path).pixels, preparation)
            except UnreadableError as error:
                raise UnreadableError(f"its tile {path} cannot be used: {error}") from None

        with tempfile.TemporaryDirectory() as folder, bar("Predicting", len(listed)) as advance:
            for title, held in zip(titles, slides, strict=True):
                (first, _, cell), tiles = held[0], [own.row.path for own, *_ in held]
                row = replace(first.row, path=first.row.source or first.row.path, bag=cell)
                try:
                    batches = embedder.of_tiles(read, tiles, advance)
                    feature_files.write(
                        file := Path(folder, "tiles.h5"), batches, embedder.kind, ""
                    )
                    info, names = feature_files.examine(file), list(map(str, tiles))
                    row = self._scored(replace(first, row=row), info, names=names, title=title)
                except UnreadableError as error:
                    row = replace(row, problem=str(error))
                yield first.place, row

    def _scored(
        self,
        own: ListedExample,
        info: BagInfo,
        thumbnail: np.ndarray | None = None,
        names: list[str] | None = None,
        title: Path | None = None,
    ) -> Prediction:
        """names, title: of a bag's tiles, and what its heat map is named after."""
        pooled = self._model.pooled(chunks_of(info))[None]
        row = self._loaded.scored(
            own.row, logits_from(self._model, pooled, own.covariates[None])[0]
        )
        self._summaries[own.place] = summary_of(self._model, info)
        if not self._maps or row.problem:
            return row
        parts = self._model.parts(chunks_of(info), self._loaded.toward(row))
        toward = row.predicted if isinstance(row.predicted, str) else "cancer"
        drawn = write_heat_map(
            self._maps, title or row.path, info, *parts, toward, thumbnail, names
        )
        return replace(row, explanation=drawn)
