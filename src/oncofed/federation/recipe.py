"""The recipes, and the rules in which they differ that no setting names.

`study/recipes.py` has their defaults for the settings.
"""

from dataclasses import dataclass
from typing import Literal

RecipeName = Literal["auto", "robust", "paper"]


@dataclass(frozen=True)
class RecipeRules:
    """How a recipe trains. A stored run resumes by its recipe's rules, so they must not change."""

    chooses_encoder: bool = False  # from the look of the images
    checks_inputs: bool = False  # so that the model can withhold a call
    # A personal head corrects the shared head. Otherwise it is a mixture of the shared head and
    # one that is fitted to the site alone.
    corrects_shared_head: bool = False
    stores_heads_alone: bool = False  # where a run's further model differs only in its head
    needs_clear_gain: bool = False  # to prefer a round to the head that was solved in closed form
    whitens_fully: bool = False  # the features of a private head

    def has_personal_heads_at(self, n_sites: int) -> bool:
        """A site that is alone has already taught the shared head all that could correct it."""
        return n_sites > 1 or not self.corrects_shared_head


RULES: dict[str, RecipeRules] = {
    "auto": RecipeRules(
        chooses_encoder=True,
        checks_inputs=True,
        corrects_shared_head=True,
        stores_heads_alone=True,
        needs_clear_gain=True,
        whitens_fully=True,
    ),
    "robust": RecipeRules(),
    "paper": RecipeRules(),
}
