"""Decides whether a site takes part in a study: by its policy, and by its officer's word."""

from collections.abc import Iterable
from pathlib import Path

from oncofed.data.settings import ALL_CLASSES, SourceSettings, members_of
from oncofed.data.sources.labels import plain
from oncofed.data.tables.sheet import column_key
from oncofed.deploy.guards.description import description_of, is_a_query_of
from oncofed.deploy.guards.holdings import holds_slides
from oncofed.deploy.guards.review import Proposal, Proposals
from oncofed.deploy.messages import RunHeader
from oncofed.deploy.question import Question
from oncofed.deploy.real_study import columns_read_by
from oncofed.deploy.scope import Scope
from oncofed.deploy.settings import SiteSettings
from oncofed.federation import queries
from oncofed.federation.failures import Code, RefusalError
from oncofed.privacy.identity import KeyRoster
from oncofed.study.schema import Study

_BY_POLICY = "the site's policy (--no-hold-studies)"


def check_policy(study: Study, question: Question, policy: SiteSettings) -> None:
    """Refuses a study that the site's policy rules out, so that its officer is never asked."""
    if not (study.epsilon or policy.allow_exact):
        raise RefusalError(
            Code.NEEDS_NOISE, "the study is exact, and this site lacks --allow-exact"
        )
    if policy.needs_masks and not study.secure_aggregation:
        raise RefusalError(Code.NEEDS_MASKS, "this site requires secure aggregation")
    # Under ε, whether the data suits a list of classes would show whether one patient has another.
    takes_any_list = policy.classes == ALL_CLASSES and study.classes and not study.epsilon
    is_the_sites_task = takes_any_list or _labels_in(study) == _labels_in(policy)
    if not (question.label_column or is_the_sites_task):
        wanted, joined = (",".join(side.classes) or "cancer or not" for side in (study, policy))
        raise RefusalError(
            Code.CLASSES, f"the study is of {wanted!a:.200}, and this site of {joined}"
        )
    its_labels = column_key(policy.label_column or "")
    asked = *question.columns, *study.label_columns
    further = [column for column in asked if column_key(column) != its_labels]
    _check_columns([*further, *columns_read_by(study)], policy)


def _labels_in(settings: SourceSettings) -> set[str]:
    """Returns the labels that the classes take in, however they are pooled."""
    groups = members_of(settings.classes)
    return {plain(name) for whole, *parts in groups for name in parts or [whole]}


def _check_columns(columns: Iterable[str], policy: SiteSettings) -> None:
    for column in columns:
        if column_key(column) not in map(column_key, policy.allow_column):
            cause = f"a study asks for the column {column!a:.100}, which is not allowed here"
            raise RefusalError(Code.COLUMN, cause)


def check_is_approved(
    folder: Path, header: RunHeader, study: Study, policy: SiteSettings, roster: KeyRoster
) -> None:
    """Stores a new request for the site's officer, and refuses until it is approved."""
    proposals, scope = Proposals(folder), Scope.of(study)

    def new() -> Proposal:
        proposals.supersede(header.supersedes)
        return Proposal(
            digest=header.digest,
            description=description_of(header, study, holds_slides(folder)),
            scope=scope,
            roster=dict(roster.keys),
        )

    name = proposals.name_for(
        header.run, header.digest, scope, roster.keys, is_private=bool(study.epsilon), new=new
    )
    proposal = proposals.get(name)
    if proposal.digest != header.digest or proposal.verdict == "declined":
        raise RefusalError(Code.DECLINED, "it was declined, or is not the study that was held")
    if proposal.verdict == "approved":
        return
    if policy.hold_studies:
        raise RefusalError(Code.HELD, f"it awaits `oncofed federation review {folder}`")
    proposals.decide(name, "approved", _BY_POLICY)


def check_is_in_scope(query: queries.Query, study: Study) -> None:
    """Refuses a query that asks for more than the approved study says."""
    if not is_a_query_of(type(query), study):
        raise RefusalError(Code.BAD_MESSAGE, "this kind of run has no such query")
    if not query.is_in_scope(study):
        raise RefusalError(Code.BAD_MESSAGE, "the query asks for more than the study does")
