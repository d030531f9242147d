import pytest
from federations import Direct, run
from slides import bag_table

from oncofed import OncofedError
from oncofed.data.settings import SourceSettings
from oncofed.deploy.meanings import check_meanings_agree, label_digests
from oncofed.federation import queries


def check(*sites):
    check_meanings_agree(
        {f"s{n}": label_digests(SourceSettings(**own)) for n, own in enumerate(sites)}
    )


@pytest.mark.parametrize(
    "sites",
    [
        ({"positive": "LUSC"}, {"positive": "LUAD"}),
        ({"negative": "LUSC"}, {"negative": "LUAD"}),
        ({"positive": "LUSC"}, {"negative": "lusc"}),
        ({"positive": "LUSC"}, {"positive": ["LUSC", "LUAD"]}),
        ({"positive": "LUSC", "negative": "LUAD"}, {"positive": "LUAD", "negative": "LUSC"}),
        ({"positive": "benign"}, {}),
    ],
    ids=str,
)
def test_sites_that_may_mean_opposite_things_are_refused(sites):
    for order in (sites, sites[::-1]):
        with pytest.raises(OncofedError, match="opposite things"):
            check(*order)


@pytest.mark.parametrize(
    "sites",
    [
        ({"positive": "LUSC"}, {"positive": "lusc "}, {}),
        ({"positive": "LUSC"}, {"negative": "LUAD"}, {"positive": "LUSC", "negative": "LUAD"}),
        ({"positive": "malignant"}, {"positive": "cancer"}),
        ({"positive": "0"}, {"positive": "1"}),
        ({"positive": "aca", "negative": "n"}, {"positive": "serous", "negative": "clean"}),
    ],
    ids=str,
)
def test_sites_that_agree_or_only_name_their_classes_differently_pass(sites):
    check(*sites)


def test_opposite_labels_are_refused_before_any_count_leaves(tmp_path):
    class Sites(Direct):
        def agent(self, site):
            positive = "LUAD" if site == "c" else "LUSC"
            self.settings = self.settings.model_copy(update={"positive": (positive,)})
            return super().agent(site)

    data = [bag_table(tmp_path / s, (9, 9), n, names=("LUAD", "LUSC")) for n, s in enumerate("abc")]
    with pytest.raises(OncofedError, match='Sites "a" and "c"'):
        run(link := Sites(data, tmp_path / "at"), tmp_path / "run", epsilon=3, rounds=0)
    assert {type(query) for _, query, _ in link.sent} == {queries.Propose}
