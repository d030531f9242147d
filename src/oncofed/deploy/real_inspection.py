"""Counts the real sites' patients, and checks that their data agree, before anything is trained."""

from oncofed.base import formats
from oncofed.deploy.desk import FINISHED, Desk
from oncofed.deploy.enrolment import RealStudy
from oncofed.deploy.inspection_record import INSPECTION, InspectedSite, Inspection
from oncofed.deploy.remote import Link
from oncofed.metrics.agreement import alarms_of
from oncofed.runs.folder import RunFolder
from oncofed.study.outcomes import refuse_several_outcomes
from oncofed.study.schema import Study


def inspect_sites(study: Study, folder: RunFolder, link: Link, desk: Desk) -> Inspection:
    """Inspects the sites, as a study of its own, and stores what it found in the folder."""
    refuse_several_outcomes(study, "federation inspect")
    with folder.locked():
        sites = RealStudy(study.with_aim("inspection"), folder, link, desk)
        roster = sites.enrol()
        verdicts = sites.protection.coordinator(sites.aggregator, roster).inspect(sites.initial)
        account = sites.account_of({site: member.only("train") for site, member in roster.items()})
        names = sites.model.signature.target.label_names
        inspection = Inspection(
            kind="inspection",
            study=sites.header.run,
            epsilon=study.epsilon,
            noun=account.noun,
            features=str(account.bags) if account.bags else None,
            sites={
                site: InspectedSite(
                    counts=dict(zip(names, member.counts_in("train").tolist(), strict=True)),
                    agreement=verdicts.get(site, "unclear"),
                )
                for site, member in roster.items()
            },
            alarms=alarms_of(verdicts),
            warnings=sites.warnings,
        )
        formats.INSPECTION.write(folder / INSPECTION, inspection.stored())
        desk.note(sites.header.run, FINISHED)
    return inspection
