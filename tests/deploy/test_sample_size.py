import pytest
from federations import Direct, run_as_given
from slides import NAMES, bag_table

from oncofed import OncofedError
from oncofed.federation import queries
from oncofed.privacy.accountant import epsilon_of, noise_std_for
from oncofed.privacy.ledger import Ledger

TWO = {"classes": NAMES[:2], "model": "test_resnet", "weights": "none"}


def test_a_study_of_too_few_patients_stops_after_the_counts_and_can_go_on(tmp_path):
    data = [bag_table(tmp_path / "data" / s, (9, 9), n) for n, s in enumerate("abc")]
    link = Direct(data, tmp_path, classes=NAMES[:2])
    for _ in range(2):
        with pytest.raises(OncofedError, match="too few for the noise") as refusal:
            run_as_given(link, tmp_path / "run", **TWO)
    for choice in ("a, b and c confirm the roster", "--epsilon", "--exact", "--allow-few-patients"):
        assert choice in str(refusal.value)
    assert not any(isinstance(query, queries.Noised) for _, query, _ in link.sent)
    assert len({reply for site, query, reply in link.sent if isinstance(query, queries.Enrol)}) == 3
    of_counts = epsilon_of(noise_std_for(3, 1e-5) / 0.03**0.5, 1e-5)
    assert of_counts <= Ledger(tmp_path / "a").spent()[0] <= of_counts + 0.01 < 0.5

    run_as_given(link, tmp_path / "run", allow_few_patients=True, **TWO)
    assert Ledger(tmp_path / "a").spent() == (3, 1e-5)


def test_sharing_the_noise_lets_a_stopped_study_go_on_without_new_counts(cohort, tmp_path, caplog):
    link, study = Direct(cohort, tmp_path, classes=NAMES[:2]), TWO | {"test_share": 0.1}
    with pytest.raises(OncofedError, match="a useful test 24"):
        run_as_given(link, tmp_path / "run", **study)
    caplog.set_level("INFO", "oncofed")
    assert run_as_given(link.with_roster(), tmp_path / "run", **study)["privacy"]["shared_noise"]
    assert "enough to go on, but" in caplog.text and "the joint test will be rough" in caplog.text
    assert len(Ledger(tmp_path / "a").charges()) == 1


def test_a_tables_own_split_counts_and_not_the_studys_shares(cohort, tmp_path):
    header, *rows = cohort[0].read_text("utf-8").splitlines()
    (table := tmp_path / "data/a/labels.csv").parent.mkdir(parents=True)
    lines = [f"{cohort[0].parent}/{row},{'train' if n else 'test'}" for n, row in enumerate(rows)]
    table.write_text("\n".join([f"{header},split", *lines]))
    with pytest.raises(OncofedError, match="too few for the noise"):
        run_as_given(
            Direct([table], tmp_path, classes=NAMES[:2]), tmp_path / "run", epsilon=8, **TWO
        )
