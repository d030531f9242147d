"""Which settings each of a real federation's commands takes, and their defaults in words."""

from oncofed.data.settings import OF_SURVIVAL, SlideSettings
from oncofed.deploy.settings import SITE_SETTINGS, SiteSettings
from oncofed.privacy.settings import PrivacySettings
from oncofed.study.analyses import AnalysisSettings, UnitSettings
from oncofed.study.describing import AUTO_DEFAULTS
from oncofed.study.schema import ENCODER_SETTINGS, NEEDS_POOLING, Study
from oncofed.study.settings import Particulars

REAL_DEFAULTS = AUTO_DEFAULTS | {
    **dict.fromkeys(("model", "image_size", "pooling"), "chosen for images in general"),
    "crop_breast": "false (a rehearsal: chosen for the images)",
    "epsilon": "3",
    "secure_aggregation": "true, with three sites or more",
    "rounds": "0 (exact: 10)",
    "test_share": "0.3 (exact: 0.2)",
    "on_bad_update": "skip",
}
_OF_THE_QUESTION = {"label_column", "positive", "negative", "exclude", "where"}
_NOT_THE_COORDINATORS = {*SITE_SETTINGS, *NEEDS_POOLING, "device", "fast_layers"} - _OF_THE_QUESTION
_OF_ANY_STUDY = {*PrivacySettings.model_fields, *Particulars.model_fields} - {"clip_norm"}

OF_TRAINING = Study.model_fields.keys() - _NOT_THE_COORDINATORS
OF_AN_INSPECTION = _OF_ANY_STUDY - {"allow_few_patients"}
OF_AN_INSPECTION |= {*ENCODER_SETTINGS, "classes", *_OF_THE_QUESTION}
OF_AN_EVALUATION = _OF_ANY_STUDY | {*AnalysisSettings.model_fields, *UnitSettings.model_fields}
# A study names the columns of survival, and a site embeds its slides before it joins.
AT_A_SITE = SiteSettings.model_fields.keys() - SlideSettings.model_fields.keys() - OF_SURVIVAL
