"""What forms call each setting, and messages reworded to name a field where they name a flag."""

from oncofed.base.mentions import Mention, reworded, worded_as
from oncofed.deploy.settings import SiteSettings
from oncofed.study.schema import Study

# Any other setting goes by its own name.
_LABELS = {
    "out": "Folder for the results",
    "label_column": "Outcome column",
    "positive": "Counts as positive",
    "negative": "Counts as negative",
    "exclude": "Leave out",
    "classes": "Classes to tell apart",
    "where": "Only the rows with",
    "clinical": "Table of patients",
    "path_column": "Column of files",
    "patient_column": "Column of patients",
    "site_column": "Column of sites",
    "time_column": "Column of follow-up times",
    "event_column": "Column of events",
    "skip_unreadable": "Go on without unusable files",
    "baselines": "Compare with training alone",
    "sites": "Simulated sites",
    "subgroup": "Also score by",
    "covariate": "The model also reads",
    "epsilon": "Privacy budget (ε)",
    "delta": "δ",
    "exact": "Exact, with no noise",
    "ethics": "Ethics reference",
    "lr": "Learning rate",
    "allow_exact": "Consider exact studies",
    "allow_column": "Columns that studies may use",
    "hold_studies": "Hold each study for approval",
    "epsilon_cap": "Cap on the total ε",
    "delta_cap": "Cap on the total δ",
    "share_noise": "Share the noise with a confirmed roster",
    "min_class_images": "Fewest patients in a class",
    "host": "Host name",
    "invitation": "Invitation",
    "code": "The other sites' code",
}
_PLACEHOLDERS = ("NAME", "FILE", "TABLE", "COLUMN", "FOLDER", "N")  # which stand for a value
_HAVE_A_FIELD = {*Study.model_fields, *SiteSettings.model_fields, *_LABELS}


def label_of(setting: str) -> str:
    return _LABELS.get(setting) or setting.replace("_", " ").capitalize()


def with_fields_for_flags(message: object) -> str:
    with worded_as(_as_field):
        return reworded(str(message))


def _as_field(mention: Mention) -> str | None:
    if mention.setting not in _HAVE_A_FIELD:
        return None
    field = f"“{label_of(mention.setting)}”{' set to no' * mention.is_negated}"
    word = mention.next_word
    return f"{field} {word}" if word and word not in _PLACEHOLDERS else field
