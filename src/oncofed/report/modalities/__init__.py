"""What a report says of each kind of example."""

from oncofed.report.modalities.bag import BagWords
from oncofed.report.modalities.contract import ModalityWords
from oncofed.report.modalities.image import ImageWords
from oncofed.report.modalities.lesions import LesionWords
from oncofed.runs.results.common import CommonResults


def modality_words(results: CommonResults) -> ModalityWords:
    kinds = BagWords, LesionWords, ImageWords  # the first that suits the results serves them
    return next(kind for kind in kinds if kind.suits(results))(results.data, results.settings)
