"""The names by which real sites approve a study, charge for it, and store its runs."""

import hashlib
import re
import secrets

from oncofed.base import formats
from oncofed.base.errors import OncofedError
from oncofed.runs import folder as files
from oncofed.runs.folder import RunFolder
from oncofed.study.schema import Study

NAME = "name.json"  # in a checkpoint folder


def new_name(folder: RunFolder) -> str:
    plain = re.sub("[^a-z0-9]+", "-", folder.path.name.lower()).strip("-")[:40] or "run"
    return f"{plain}-{secrets.token_hex(4)}"


def name_of_outcome(study: Study, folder: RunFolder, proposal: str) -> str:
    """Names one outcome's run. All outcomes of one proposal share all but the last number."""
    homes = [place.parent for place in folder.path.parents if place.name == files.OUTCOMES]
    if not homes:
        raise OncofedError(
            "These are the settings of one outcome among several. Give the --config and the --out "
            "of the whole run, or name the outcome with --label-column."
        )
    if not (path := homes[0] / files.CHECKPOINT / NAME).exists():
        formats.RUN_NAME.write(path, {"name": new_name(RunFolder(homes[0])), "proposal": ""})
    plain, _, token = formats.RUN_NAME.read(path)["name"].rpartition("-")
    code = hashlib.sha256(f"{token} {proposal}".encode()).hexdigest()[:8]
    return f"{plain}-{code}-{study.label_columns.index(str(study.label_column)) + 1}"
