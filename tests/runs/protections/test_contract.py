"""What every protection must do, and the evidence that it gives of a real test."""

import pytest
from federations import Direct, run
from making import rows_of
from sklearn.metrics import roc_auc_score
from slides import bag_table

from oncofed.base.tensors import Tensors
from oncofed.deploy import messages
from oncofed.privacy.settings import ProtectionKind
from oncofed.runs.protections import PROTECTIONS, protection_for
from oncofed.study.schema import Study

SETTINGS = {
    ProtectionKind.EXACT: {},
    ProtectionKind.MASKED: {"secure_aggregation": True},
    ProtectionKind.PRIVATE: {"epsilon": 1000},
    ProtectionKind.PRIVATE_MASKED: {"epsilon": 1000, "secure_aggregation": True},
}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    root, names = tmp_path_factory.mktemp("sites"), ("benign", "malignant")
    return [
        bag_table(root / site, (40, 40), seed, names=names, strength=0.8)
        for seed, site in enumerate("abc")
    ]


@pytest.mark.parametrize("kind", PROTECTIONS, ids=str)
def test_a_protection_does_what_it_says_and_its_evidence_covers_the_true_auc(
    kind, tables, tmp_path
):
    protection, link = protection_for(Study(**SETTINGS[kind])), Direct(tables, tmp_path)
    assert type(protection) is PROTECTIONS[kind]
    results = run(link, tmp_path / "run", rounds=0, test_share=0.4, **SETTINGS[kind])
    has_masks, has_noise = kind in ProtectionKind.WITH_MASKS, kind in ProtectionKind.WITH_NOISE
    for _, query, reply in link.sent:
        assert kind in query.answered_under
        if isinstance(parts := messages.decode_reply(reply), Tensors):  # or it asks for weights
            assert ("masked" in parts) == (has_masks and query.is_summed)
    assert protection.masks_for_officer(3).startswith("Yes" if has_masks else "No")
    assert protection.noise_for_officer.startswith("NONE") != has_noise == ("privacy" in results)
    assert bool(results["sites"]["a"]["test"]["images"]) == protection.shows_each_site
    rows = [row for path in tmp_path.glob("*/runs/*/predictions.csv") for row in rows_of(path)]
    auc = roc_auc_score([int(r["label"]) for r in rows], [float(r["probability"]) for r in rows])
    low, high = results["intervals"]["auc"]
    assert low <= auc <= high
    assert results["test"]["auc"] == pytest.approx(auc, abs=0.05 if has_noise else 2e-3)
