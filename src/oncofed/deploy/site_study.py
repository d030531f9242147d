"""Turns a coordinator's header into the study that this site will run."""

from pathlib import Path

from oncofed.algorithms.registry import SHIPPED, MethodName, find_method
from oncofed.base.errors import OncofedError
from oncofed.data.settings import ALL_CLASSES, OF_THE_TASK
from oncofed.deploy import messages
from oncofed.deploy.real_study import check_at_real_sites
from oncofed.deploy.settings import SiteSettings
from oncofed.federation.failures import Code, RefusalError
from oncofed.models.hub.names import is_published
from oncofed.study.checking import checked
from oncofed.study.schema import Study


def study_at_site(header: messages.RunHeader, data: Path, settings: SiteSettings) -> Study:
    """Returns the coordinator's study, with what the site decides for itself laid over it."""
    method = _allowed_method(header, settings)
    local = settings.model_dump(include=Study.model_fields.keys() - OF_THE_TASK)
    local |= header.scope.as_settings()
    if header.study["epsilon"] is not None:  # whose budget is shared out by what its digest holds
        local |= header.budgeted.as_settings()
        local |= {"rounds": header.rounds, "personal_heads": header.scope.personal_heads}
    if header.study["pooling"] != "lesions":
        local["boxes"] = ()
    if header.study["classes"]:
        local |= {"positive": (), "negative": ()}
    if header.study.get("event_column"):
        local["label_column"] = None
    try:
        study = checked(
            Study, header.study | local | {"data": data, "weights": "none", "method": method}
        )
        study = study.with_aim(header.aim)
        check_at_real_sites(study)
        minimum = max(study.min_class_images, int(header.study["min_class_images"]))
    except (OncofedError, TypeError, ValueError) as error:
        raise RefusalError(Code.BAD_MESSAGE) from error
    if study.classes == ALL_CLASSES or (study.folds and not study.aim):
        raise RefusalError(Code.BAD_MESSAGE)
    if study.is_of_survival and header.question.label_column != study.event_column:
        raise RefusalError(Code.BAD_MESSAGE)
    if study.label_columns:
        _check_is_one_outcomes_run(header, study.label_columns)
    model = str(header.study["model"])  # as it came, and so never a folder of this machine's
    if is_published(model) and not header.blueprint:
        raise RefusalError(Code.BAD_MESSAGE)
    return study.model_copy(update={"min_class_images": minimum, "model": model})


def _check_is_one_outcomes_run(header: messages.RunHeader, columns: tuple[str, ...]) -> None:
    """Holds each outcome to one name, and so to one journal and one share of any budget."""
    names = {f"{header.as_approved.run}-{n}": column for n, column in enumerate(columns, start=1)}
    if (header.run, header.question.label_column) not in names.items():
        raise RefusalError(Code.BAD_MESSAGE)


def _allowed_method(header: messages.RunHeader, settings: SiteSettings) -> MethodName:
    """Finds the study's method, if allowed. Nothing is imported on a coordinator's word."""
    name = str(header.study["method"])
    try:
        if name not in (*SHIPPED, *settings.allow_method):
            raise ValueError(
                f"a study asks for the method {name!a:.100}, which is not allowed here"
            )
        method = find_method(name)
        if method.code != header.method_code:
            raise ValueError(f"the code of {name} here is not the coordinator's")
    except ValueError as error:
        raise RefusalError(Code.METHOD) from error
    return method
