"""What a report says of each kind of outcome. A target's subclass inherits its report."""

from oncofed.report.targets.binary import BinaryReport
from oncofed.report.targets.classes import ClassesReport
from oncofed.report.targets.contract import TargetReport
from oncofed.report.targets.ordered import OrderedReport
from oncofed.report.targets.survival import SurvivalReport
from oncofed.runs.results.common import CommonResults
from oncofed.targets import target_for
from oncofed.targets.binary import Binary
from oncofed.targets.classes import Classes
from oncofed.targets.contract import Target
from oncofed.targets.ordered import Ordered
from oncofed.targets.survival import Survival

REPORTS: dict[type[Target], type[TargetReport]] = {
    Binary: BinaryReport,
    Classes: ClassesReport,
    Ordered: OrderedReport,
    Survival: SurvivalReport,
}


def report_of(target: Target) -> TargetReport:
    return next(REPORTS[kind] for kind in type(target).__mro__ if kind in REPORTS)(target)


def target_report(results: CommonResults) -> TargetReport:
    return report_of(target_for(results.data.classes, results.data.outcome))
