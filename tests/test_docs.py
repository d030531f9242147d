import re
import runpy
from pathlib import Path

import pytest
from making import TINY, class_folders

import oncofed

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def test_the_generated_pages_are_up_to_date():
    generated = runpy.run_path(str(ROOT / "docs/generate.py"))["generated"]()
    assert {name: text_of(ROOT / "docs" / name) for name in generated} == generated


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\(([^):]+)\)", text_of(page))
    ]
    assert links
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page, link)
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], link


@pytest.mark.usefixtures("no_report")
def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("hospital-a", "hospital-b", "hospital-c", "new-images")):
        class_folders(tmp_path / name, seed, benign=15, malignant=15)
    train = oncofed.train
    monkeypatch.setattr(oncofed, "train", lambda *data, **settings: train(*data, **TINY | settings))
    exec(re.search(r"```python\n(.*?)```", text_of(ROOT / "docs/python.md"), re.DOTALL)[1])
    assert len(capsys.readouterr().out.splitlines()) == 31


@pytest.mark.parametrize("module", [oncofed, oncofed.methods, oncofed.testing])
def test_every_public_name_exists_and_is_documented(module):
    for name in module.__all__:
        assert getattr(module, name).__doc__
        assert re.search(rf"`(oncofed\.)?{name}\b", text_of(ROOT / "docs/python.md")), name


def test_every_path_that_the_architecture_names_exists():
    paths = re.findall(r"`([\w/]+(?:/|\.py|\.md|\.html))`", text_of(ROOT / "docs/architecture.md"))
    assert len(paths) > 20
    assert [
        p for p in paths if not ((ROOT / "src/oncofed" / p).exists() or (ROOT / p).exists())
    ] == []


TERMS = {
    "head": r"\bheads?\b",
    "encoder": r"\bencoders?\b",
    "logit": r"\blogits?\b",
    "frozen": r"\bfrozen\b",
    "fine-tuning": r"\bfine-tun(?:e|es|ing)\b",
    "fold": r"\bfolds?\b",
    "round": r"\brounds?\b",
}
FOR_EXPERTS = {"architecture.md", "glossary.md", "messages.md", "own-method.md", "settings.md"}


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_a_page_that_uses_a_technical_term_links_it_to_the_glossary(page):
    text = text_of(page)
    prose = re.sub(r"```.*?```|`.*?`|\[[^]]*\]\(.*?\)|^[#|][^\n]*", "", text, flags=re.S | re.M)
    used = {term for term, pattern in TERMS.items() if re.search(pattern, prose, re.I)}
    linked = set(re.findall(r"glossary\.md#([\w-]+)", text))
    assert used <= linked or page.name in FOR_EXPERTS
