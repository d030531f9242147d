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
from oncofed.data.decoding.decoded import Decoded, UnreadableError
from oncofed.data.images.cache import Cache
from oncofed.data.images.prepare import prepare
from oncofed.data.records import BagInfo, Cells
from oncofed.data.settings import SlideSettings
from oncofed.data.slides import feature_files
from oncofed.data.slides.bags import (
    chunks_of,
    examine_bags,
    is_repeated_dicom_level,
    tissue_in,
)
from oncofed.data.slides.tile_rows import paths_of_slides
from oncofed.data.sources.labels import plain
from oncofed.data.sources.listing import FEATURE_SUFFIXES
from oncofed.data.sources.patients import normalise_patient_id
from oncofed.data.tables.values import value_of
from oncofed.inference.heat_maps import write_heat_map
from oncofed.inference.loaded import LoadedModel, Prediction
from oncofed.inference.plausibility import (
    FeatureProblem,
    TileSummary,
    alarm_on_slides,
    feature_problems,
    summary_of,
)
from oncofed.models.bags import BagClassifier
from oncofed.runs.embedding import Embedder, embedded, embedder_for
from oncofed.training.hardware import using
from oncofed.training.outputs import logits_from


@dataclass(frozen=True)
class ListedExample:
    """An image, a slide or a tile that is waiting to be scored."""

    place: int  # among all that were given
    row: Prediction  # without its scores
    cells: Cells
    covariates: np.ndarray
    in_memory: Decoded | None = None


def predict_slides(
    loaded: LoadedModel, listed: list[ListedExample], maps: Path | None
) -> dict[int, Prediction]:
    """Returns each slide's result, by the place of its file or of its first tile."""
    with ExitStack() as stack:
        slides, bags = _SlideScorer(loaded, maps, stack), loaded.metadata.bags
        has_tiles = all(item.row.path.suffix.lower() not in FEATURE_SUFFIXES for item in listed)
        column = has_tiles and bags and bags.embedding and bags.embedding.bag
        rows = dict(slides.of_tile_rows(listed, column) if column else slides.of_files(listed))
        doubts = slides.doubts()
    for alarm in alarm_on_slides([rows[place].name for place in doubts]):
        log.warning(alarm)
    return rows | {place: _doubted(rows[place], doubt) for place, doubt in doubts.items()}


def _doubted(row: Prediction, doubt: FeatureProblem) -> Prediction:
    if doubt.voids_the_score:
        row = row.without_scores()
    return replace(row, problem=doubt.problem)


class _SlideScorer:
    def __init__(self, loaded: LoadedModel, maps: Path | None, stack: ExitStack) -> None:
        assert isinstance(loaded.classifier, BagClassifier)
        self._loaded, self._maps, self._stack = loaded, maps, stack
        self._model = loaded.classifier.to(stack.enter_context(using(loaded.settings)))
        self._summaries: dict[int, TileSummary] = {}

    def doubts(self) -> dict[int, FeatureProblem]:
        """Returns the problems with the features of the scored slides, by the slides' places."""
        doubts = feature_problems(self._model, list(self._summaries.values()))
        return {place: doubt for place, doubt in zip(self._summaries, doubts, strict=True) if doubt}

    @cached_property
    def _embedder(self) -> Embedder:
        loaded = self._loaded
        embedder = self._stack.enter_context(embedder_for(loaded.embedding, loaded.settings))
        loaded.check_kind({"the encoder here": embedder.kind})
        return embedder

    def of_files(self, listed: list[ListedExample]) -> Iterator[tuple[int, Prediction]]:
        settings, seen = self._loaded.slide_settings, set[object]()
        paths = [item.row.path for item in listed]
        infos = self._check_widths(examine_bags(paths, settings, Cache(), settings.reading_threads))
        sound = {
            str(p): bag for p, bag in zip(paths, infos, strict=True) if isinstance(bag, BagInfo)
        }
        for warning in self._loaded.check_kind(
            {p: bag.kind for p, bag in sound.items() if bag.kind}
        ):
            log.warning(warning)
        with bar("Predicting", sum(info.tiles for info in sound.values())) as advance:
            for item, info in zip(listed, infos, strict=True):
                if isinstance(info, UnreadableError):
                    yield item.place, replace(item.row, problem=str(info))
                elif not is_repeated_dicom_level(item.row.path, info, seen):
                    yield item.place, self._of_file(item, info, settings, advance)

    def _check_widths(
        self, infos: list[BagInfo | UnreadableError]
    ) -> list[BagInfo | UnreadableError]:
        """Marks a file of the wrong feature width as unreadable, if other files fit the model."""
        width = len(self._model.tile_mean)
        widths = [bag.kind.width if isinstance(bag, BagInfo) and bag.kind else 0 for bag in infos]
        cure = f"the model reads {width:,}. Check its encoder, and that each row is a tile."
        return [
            UnreadableError(f"it has {actual:,} features a tile, but {cure}")
            if width in widths and actual not in (0, width)
            else info
            for info, actual in zip(infos, widths, strict=True)
        ]

    def _of_file(
        self, item: ListedExample, info: BagInfo, settings: SlideSettings, advance: Advance
    ) -> Prediction:
        if info.kind:
            advance(info.tiles)
            return self._scored(item, info)
        try:
            info = embedded(item.row.path, info, self._embedder, settings, advance)
            return self._scored(item, info, tissue_in(item.row.path, settings, Cache()).thumbnail)
        except UnreadableError as error:
            return replace(item.row, problem=str(error))

    def of_tile_rows(
        self, listed: list[ListedExample], column: str
    ) -> Iterator[tuple[int, Prediction]]:
        cells = column_of([item.cells for item in listed], column)
        if lacking := [item.row.path for item, cell in zip(listed, cells, strict=True) if not cell]:
            raise OncofedError(
                f'This model scores the tiles that share a "{column}" together, and {lacking[0]} '
                "has none. Give a table with that column filled in."
            )
        self._loaded.check_sites([item.cells for item in listed])
        sites = (item.row.site or "" for item in listed)
        rows = list(zip(listed, sites, (cell or "" for cell in cells), strict=True))

        def slide_of(row: tuple[ListedExample, str, str]) -> tuple[object, ...]:
            item, site, cell = row
            return (
                item.row.source,
                plain(site),
                normalise_patient_id(item.row.patient),
                value_of(cell),
            )

        slides = gather(rows, slide_of).values()
        titles = paths_of_slides(
            [
                ((item.row.source or item.row.path).parent, site, item.row.patient, cell)
                for (item, site, cell), *_ in slides
            ]
        )
        embedder, preparation = self._embedder, self._loaded.embedding

        def read(path: Path) -> np.ndarray:
            try:
                return prepare(decode(path).pixels, preparation)
            except UnreadableError as error:
                raise UnreadableError(f"its tile {path} cannot be used: {error}") from None

        with tempfile.TemporaryDirectory() as folder, bar("Predicting", len(listed)) as advance:
            for title, group in zip(titles, slides, strict=True):
                (first, _, cell), tiles = group[0], [item.row.path for item, *_ in group]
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
        item: ListedExample,
        info: BagInfo,
        thumbnail: np.ndarray | None = None,
        names: list[str] | None = None,
        title: Path | None = None,
    ) -> Prediction:
        """Scores one slide, and writes its heat map if maps are wanted.

        names: of a bag's tiles. title: what its heat map is named after.
        """
        pooled = self._model.pooled(chunks_of(info))[None]
        row = self._loaded.scored(
            item.row, logits_from(self._model, pooled, item.covariates[None])[0]
        )
        self._summaries[item.place] = summary_of(self._model, info)
        if not self._maps or row.problem:
            return row
        parts = self._model.parts(chunks_of(info), self._loaded.toward(row))
        finding = self._model.signature.target.outcome_in_words
        toward = row.predicted if isinstance(row.predicted, str) else finding
        drawn = write_heat_map(
            self._maps, title or row.path, info, *parts, toward, thumbnail, names
        )
        return replace(row, explanation=drawn)
