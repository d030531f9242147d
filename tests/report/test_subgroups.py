from types import SimpleNamespace

from oncofed.report.run.subgroups import findings
from oncofed.runs.results.model import SubgroupTest


def scored_on(*sizes):
    return SimpleNamespace(test=SimpleNamespace(sizes=sizes))


def test_a_finding_says_when_it_rests_on_only_some_of_the_subgroups():
    tests = {
        "auc": SubgroupTest(p=0.01, compared=["B", "C"]),
        "sensitivity": SubgroupTest(p=None, compared=[]),
        "specificity": SubgroupTest(p=0.5, compared=["A", "B", "C"]),
    }
    values = dict.fromkeys(["A", "B", "C", "(blank)"], scored_on(9, 9)) | {"A": scored_on(9, 0)}
    results = SimpleNamespace(subgroups={"density": values}, subgroup_tests={"density": tests})
    (sentence,) = findings(results)
    differs, alike, untested = sentence.split("; ")
    assert "differs in AUC" in differs and "among 2 of 3 subgroups" in differs
    assert "no clear difference in specificity" in alike and "among" not in alike
    assert "too few patients to be compared in sensitivity" in untested
    assert "Only one class was scored in A," in untested
