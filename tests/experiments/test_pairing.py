import pytest
from making import in_this_process
from sklearn.metrics import roc_auc_score

import oncofed
from oncofed import OncofedError


def run_of(folder, numbers, given, data="/data", label=lambda n: n % 2):
    rows = [
        f"{data}/{n}.png,a,{label(n)},{given(n)},{int(given(n) > 0.5)},{n // 4}" for n in numbers
    ]
    (folder := folder / "run").mkdir(parents=True)
    (folder / "metrics.json").touch()
    (folder / "predictions.csv").write_text(
        "\n".join(["path,site,label,probability,predicted,group", *rows])
    )
    return folder


def good(n):
    return 0.4 * (n % 2) + n * 7 % 50 / 100 + 0.01


def poor(n):
    return n * 7 % 53 / 60 + 0.01


def test_two_runs_are_compared_on_the_images_that_they_share(tmp_path, capsys):
    runs = (
        run_of(tmp_path / "a", range(200), good),
        run_of(tmp_path / "b", range(299, 39, -1), poor),
    )
    found, shared = oncofed.compare_runs(*runs), range(40, 200)
    aucs = [roc_auc_score([n % 2 for n in shared], list(map(f, shared))) for f in (good, poor)]
    assert found["first"]["test"]["images"] == 160 and found["first"]["test"]["groups"] == 40
    assert found["difference"]["auc"] == pytest.approx(aucs[0] - aucs[1])
    assert found["p"]["auc"] < 0.001 < found["intervals"]["auc"][0]
    in_this_process("compare-runs", *runs[::-1])
    assert (
        "The second is clearly better" in (said := capsys.readouterr().out)
        and "the 160 in both" in said
    )


def test_moved_images_are_paired_by_name_but_other_images_or_labels_are_refused(tmp_path):
    first = run_of(tmp_path / "first", range(40), good)
    moved = oncofed.compare_runs(first, run_of(tmp_path / "moved", range(40), good, "/elsewhere"))
    assert moved["difference"]["auc"] == 0 and "by their names" in moved["notes"][0]
    for said, other in {
        "share no test image": run_of(tmp_path / "other", range(20, 60), good, "/elsewhere"),
        "label 20 images differently": run_of(
            tmp_path / "unlike", range(40), good, label=lambda _: 1
        ),
        "no finished run": tmp_path,
    }.items():
        with pytest.raises(OncofedError, match=said):
            oncofed.compare_runs(first, other)
