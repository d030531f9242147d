"""What a report says of slides, each a bag of its tiles' features."""

from oncofed.report.modalities.contract import ModalityWords, weights_in_words
from oncofed.runs.results.common import CommonResults
from oncofed.study.schema import ENCODER_SETTINGS, PIXEL_SETTINGS


class BagWords(ModalityWords):
    """The words for a model that reads slides."""

    examples = "slides"
    without_rounds = "No attention was trained, so all tiles of a slide counted alike."
    unused_settings = PIXEL_SETTINGS + ENCODER_SETTINGS
    model_name = "slide model"
    description = "A model of whole slides"
    frozen_stages = "all"
    trained_part = "head, with its attention,"

    @staticmethod
    def suits(results: CommonResults) -> bool:
        return results.data.bags is not None

    def data_note(self) -> str:
        return (
            "Each slide was cut into tiles, and a network called the encoder turned each tile into "
            f"numbers called features. There are {self.data.bags}."
        )

    def preparation(self) -> list[str]:
        bags = self.data.bags
        sentences = [f"Each slide was a bag of tiles, with {bags}."]
        if not (embedding := bags and bags.embedding):
            return sentences
        if microns := embedding.tile_microns:
            cut = f"Tissue was cut into tiles of {microns:g} µm, leaving out glass and pen marks."
            sentences.insert(0, cut)
        weights = weights_in_words(embedding.model, embedding.weights)
        return [*sentences, f"That encoder had {weights}."]

    def model(self, *, is_private: bool) -> list[str]:
        pooled = "averaged over each slide"
        if self.settings["rounds"]:
            pooled = "pooled by attention, which began as their mean"
        return [
            f"Tiles' features were {'' if is_private else 'standardised and '}{pooled}. A linear "
            "model, called the head, made the prediction from the result."
        ]
