"""What a report says of single images."""

from oncofed.base.wording import listed
from oncofed.models.hub.names import shown
from oncofed.report.modalities.contract import ModalityWords, weights_in_words
from oncofed.runs.results.common import CommonResults

_POOLINGS = {
    "last": "the pooled output of its last stage",
    "multiscale": "the mean outputs of its last three stages",
    "tokens": "its pooled outputs (for a transformer, the class token and the mean patch token)",
    "depths": "its pooled outputs (for a transformer, the class token and the mean and standard "
    "deviation of the patch tokens, at four depths)",
    "masses": "the features of suspected masses, and the mean and spread of all tissue",
    "peaks": "the means and maxima of two of its middle stages",
    "lesions": "the features of suspected lesions, and the mean of all tissue",
}


class ImageWords(ModalityWords):
    """The words for a model that reads single images."""

    examples = "pictures"
    without_rounds = "The network itself was not fine-tuned."

    @staticmethod
    def suits(results: CommonResults) -> bool:
        return True

    @property
    def model_name(self) -> str:
        return shown(self.settings.get("model") or "")

    @property
    def frozen_stages(self) -> int | str:
        return self.settings["frozen_stages"]

    @property
    def trained_part(self) -> str:
        return "head" if self.frozen_stages == "all" else "network"

    def data_note(self) -> str:
        if not self.data.searched_for_copies:
            return "The search for rotated, flipped and zoomed copies was off."
        if copies := self.data.images_with_copies:
            return f"Of the images, {copies:,} have a copy among the others."
        return "No image was found to be a copy of another."

    def preparation(self) -> list[str]:
        sides = str(self.settings["image_size"]).split("x")
        steps = ["cropped to the breast"] if self.settings["crop_breast"] else []
        steps.append(f"resized to {sides[0]} × {sides[-1]} pixels")
        steps += ["equalised by CLAHE"] if self.settings["clahe"] else []
        return [f"Images were {listed(steps)}."]

    def model(self, *, is_private: bool) -> list[str]:
        settings = self.settings
        weights = weights_in_words(settings["model"], settings["weights"])
        sentences = [
            f"The network was {self.model_name}, starting from {weights}, with a linear head on "
            f"{_POOLINGS[settings['pooling']]}."
        ]
        if (views := settings.get("views", 1)) > 1:
            sentences.append(f"Features were averaged over {views} flipped views of each image.")
        return sentences

    def colour_augmentation(self) -> list[str]:
        if not (stain := self.settings.get("stain")):
            return []
        return [f"Each dye in the training images was varied by up to {stain:.0%}."]

    def pictures_caption(self, mapped: str) -> str:
        return (
            "Each image as the model sees it, beside its heat map. The map marks what looks "
            f"most like {mapped}."
        )
