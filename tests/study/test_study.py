import pytest
from making import load_study

from oncofed import OncofedError, Study
from oncofed.study.file import to_toml
from oncofed.study.recipes import RECIPES
from oncofed.study.schema import SECTIONS


def test_each_recipe_gives_its_values_and_a_setting_overrides_them():
    for recipe, values in RECIPES.items():
        assert Study(recipe=recipe).model_dump(include=set(values)) == values
    paper = Study(recipe="paper", lr=0.5)
    assert (paper.lr, paper.loss, paper.head, paper.batchnorm) == (0.5, "plain", "random", "shared")
    assert (paper.keep, paper.threshold, paper.calibrate) == ("last", "half", False)


def test_random_weights_are_not_frozen():
    assert (Study(weights="None").batchnorm, Study(weights="none").frozen_stages) == ("shared", 0)
    assert Study().batchnorm == "frozen"


def test_every_setting_has_one_section():
    assert sorted(name for names in SECTIONS.values() for name in names) == sorted(
        Study.model_fields
    )


def test_a_written_study_reads_back_the_same_and_takes_another_recipe_whole(tmp_path):
    study = Study(data=tmp_path / 'odd "name"', negative="é", image_size="64x96", sites=3, lr=0.02)
    (tmp_path / "s.toml").write_text(to_toml(study), encoding="utf-8")
    assert load_study(tmp_path / "s.toml", {}) == study
    as_paper = load_study(tmp_path / "s.toml", {"recipe": "paper"})
    assert (as_paper.loss, as_paper.lr) == ("plain", 0.02)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_study_file_as_people_write_it_is_understood(tmp_path, encoding):
    lines = ["# é", "Data = 'sites\\a'", 'local-epochs = "2"', "method\u00a0= “FedProx ”"]
    text = "\r\n".join([*lines, "negative = 0", "rounds = 9"])
    (tmp_path / "s.toml").write_bytes(text.encode(encoding))
    expected = Study(
        data=tmp_path / "sites/a", local_epochs=2, method="fedprox", negative="0", rounds=4
    )
    assert load_study(tmp_path / "s.toml", {"rounds": 4, "seed": None}) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ronuds = 3", r's\.toml: "ronuds" is not a setting. Did you mean "rounds"'),
        ("learning_rate = 3", 'Did you mean "lr"'),
        ('method = "scafold"', 'Did you mean "scaffold"'),
        ("[training]\nrounds = 3", "without sections"),
        ("rounds = -1", "rounds = -1: it should be greater"),
        ("rounds = true", "rounds = True"),
        ("lr = nan", "lr = nan"),
        ("lr = 0,001", "not valid TOML.*line 1"),
        ("image_size = 99999", "from 32 to 4096"),
        ("momentum = 0.9", "--optimizer sgd"),
        ("label_skew = 0.5", "--sites N"),
        ("", "is empty"),
        ("data = 3", "a path"),
        ('patient_pattern = "("', "not a regular expression"),
        ("seeds = 3", "is a setting of `oncofed compare` and `tune`"),
        ("format_version = 99", "Upgrade"),
    ],
)
def test_a_wrong_setting_is_named_with_its_cure(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text + "\n")
    with pytest.raises(OncofedError, match=message):
        load_study(tmp_path / "s.toml", {})


def test_the_python_api_explains_a_wrong_setting_too():
    with pytest.raises(OncofedError, match='Did you mean "method"'):
        Study(methd="fedavg")


def test_a_study_dumps_as_plain_values_and_can_be_extended():
    class Annotated(Study):
        remark: str = ""

    dumped = Annotated(method="fedprox", remark="mine").model_dump(exclude_unset=True)
    assert dumped == {"method": "fedprox", "remark": "mine"} and type(dumped["method"]) is str
    assert Study.model_json_schema()["properties"]["method"]["default"] == "fedavg"
