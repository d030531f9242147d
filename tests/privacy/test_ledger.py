import pytest

from oncofed import OncofedError
from oncofed.privacy.ledger import Ledger

CAPS = 0.3, 1e-4


def test_charges_add_up_to_the_cap_and_a_repeated_one_is_free(tmp_path):
    found = [Ledger(tmp_path).charge(key, "run", (0.1, 1e-5), CAPS) for key in "aabcdc"]
    assert found == [True, True, True, True, False, True]
    assert Ledger(tmp_path).spent() == pytest.approx((0.3, 3e-5))
    assert not Ledger(tmp_path).charge("e", "run", (0.1, 1e-4), (9, 1e-4))


@pytest.mark.parametrize("harm", ["cut", "edited", "older", "deleted"])
def test_a_damaged_ledger_is_never_taken_for_a_smaller_one(tmp_path, harm):
    (ledger := Ledger(tmp_path)).charge("a", "first", (0.125, 1e-5), CAPS)
    older = ledger.path.read_text("utf-8")
    ledger.charge("b", "second", (0.125, 1e-5), CAPS)
    text = ledger.path.read_text("utf-8")
    harmed = {"cut": text[:90], "edited": text.replace("0.125", "0.025"), "older": older}
    ledger.path.write_text(harmed[harm]) if harm in harmed else ledger.path.unlink()
    with pytest.raises(OncofedError, match=r"ledger\.json is damaged.*Restore"):
        ledger.charge("c", "third", (0.01, 1e-5), CAPS)


def test_a_charge_keeps_the_weakest_guarantee_that_any_of_its_replies_had(tmp_path):
    ledger, cost, caps = Ledger(tmp_path), (3, 1e-5), (3, 1e-5)
    for alone, expected in ((None, None), (4.4, 4.4), (None, 4.4), (3.9, 4.4)):
        assert ledger.charge("a1", "run", cost, caps, alone)
        assert [charge.epsilon_alone for charge in ledger.charges()] == [expected]
    assert ledger.spent() == cost
