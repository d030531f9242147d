"""A marker is in every folder above DATA, file name and patient ID. No shared file may hold it."""

import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from encoders import timm_folder
from federations import Direct
from federations import run as run_on_real_sites
from films import OF_FILMS, film
from making import TINY, in_this_process, rows_of, save, texture

import oncofed
from oncofed.api import draw_report
from oncofed.base.errors import OncofedError
from oncofed.report.sharing import without_names
from oncofed.runs.folder import RunFolder

MARKER, BARE_ID = "qzcanary", "7390218"  # the second begins patient IDs that are bare numbers
SHARED = ("report.html", "*.md", "tables/*", "figures/*.svg", "*.safetensors", "*.onnx")
QUICK = TINY | {"rounds": 0, "skip_unreadable": True}


def assert_names_nothing(folder):
    paths = [path for pattern in SHARED for path in folder.rglob(pattern)]
    assert folder / "report.html" in paths
    for path in paths:
        if "checkpoint" not in path.parts:
            content = re.sub(rb"base64,[\w+/=]+", b"", path.read_bytes()).lower()
            for secret in (MARKER, BARE_ID):
                at = content.find(secret.encode())
                assert at < 0, (path, content[max(at - 200, 0) : at + 100])


def text_of(run):
    return html.unescape((run / "report.html").read_text("utf-8"))


def faulty_table(root, seed):
    """A table of twenty patients, with one of each fault that is warned of."""
    lines = ["path,label,patient,ward,accession"]

    def add(name, label, patient, pixels=None):
        if pixels is not None:
            save(root / name, pixels)
        lines.append(f"{name},{label},{patient},{'AB'[len(lines) % 2]},{MARKER}{len(lines) % 9}")

    for number in range(20):
        label, pixels = number % 2, texture([seed, number], blur=(2.5, 0.6)[number % 2])
        add(f"scan {MARKER} {number}.png", label, f"{BARE_ID}{number:02}", pixels)
    for label in (0, 1):
        add(f"both ways {MARKER} {label}.png", label, f"{MARKER}-c{label}", texture([seed, 50]))
    add(f"at both sites {MARKER}.png", 0, f"{MARKER}-s", texture(51))
    add(f"blank {MARKER}.png", 0, f"{MARKER}-b", np.full((40, 40), seed, np.uint8))
    add(f"broken {MARKER}.png", 1, f"{MARKER}-u")
    (root / f"broken {MARKER}.png").write_bytes(b"\x89PNG\r\n\x1a\n cut short")
    add(f"gone {MARKER}.png", 1, f"{MARKER}-g")
    save(root / f"no row {MARKER}.png", texture([seed, 52]))
    save(root / f"scan {MARKER} 1_mask.png", np.pad(np.full((10, 10), 255, np.uint8), 15))
    (root / "labels.csv").write_text("\n".join([*lines, "# checked twice,,,,"]))
    return root / "labels.csv"


def faulty_folders(root):
    """Class folders below patients' folders, with a stray file and a table that is not read."""
    for number in range(12):
        name = ("benign", "malignant")[number % 2]
        pixels = texture([3, number], blur=(2.5, 0.6)[number % 2])
        save(root / f"{MARKER} {number}" / name / f"{MARKER} {number}.png", pixels)
    (root / f"{MARKER} 0/benign/letter on {MARKER}.docx").write_text("Dear colleague")
    (root / f"list of {MARKER}.csv").write_text("a,b\n1,2")
    return root


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("sharing") / f"study of {MARKER}"


@pytest.fixture(scope="module")
def data(home):
    return [faulty_table(home / "north", 1), faulty_table(home / "south", 2)]


@pytest.fixture(scope="module")
def encoder(home):
    timm_folder(home / "encoder")
    return home / "encoder"


@pytest.fixture(scope="module")
def trained(home, data):
    asked = {"subgroup": ["ward", "accession", "patient"]}
    return home / "run", oncofed.train(
        [*data, faulty_folders(home / "west")], out=home / "run", **QUICK | asked
    )


def test_a_report_says_what_was_wrong_and_only_metrics_json_says_where(trained):
    run, metrics = trained
    assert_names_nothing(run)
    page = text_of(run)
    for substance, name in {
        "Data set 1: left out for want of a label: 1 image.": f"no row {MARKER}.png",
        "Data set 2: left out as masks, segmentations or overlays": f"{MARKER} 1_mask.png",
        "Data set 3: left out as not images: 1 file.": f"letter on {MARKER}.docx",
        "Data set 3: the classes lie below other folders.": f'"{MARKER} 0"',
        "4 images are left out because copies": f"both ways {MARKER} 0.png",
        "2 pictures come out blank": f"blank {MARKER}.png",
        "1 patient or picture is found at more than one site.": str(Path(MARKER, "north")),
        "--skip-unreadable left out 4 unusable files or rows.": f"gone {MARKER}.png",
    }.items():
        assert re.search(f"{re.escape(substance)}[^<]* The names are in metrics.json.<", page)
        assert any(name in warning for warning in metrics["warnings"])
    assert "Data set 2: no image is named in row" in page and "Skipped as unusable: 4" in page
    assert "north" in page and metrics["cases"] and MARKER in metrics["cases"][0]["name"]
    assert MARKER in (run / "splits.csv").read_text("utf-8") and BARE_ID in str(
        metrics["subgroups"]
    )
    rows = [row for row in rows_of(run / "tables/subgroups.csv") if row["Subgroup"] != "(blank)"]
    subgroups = {(row["Column"], row["Subgroup"][:3]) for row in rows}
    assert subgroups == {("ward", "A"), ("ward", "B"), ("accession", "no."), ("patient", "no.")}


def test_an_evaluation_names_no_file_that_overlaps_with_training_and_nor_does_its_run(
    trained, data
):
    run, _ = trained
    for name in ("first", "second"):
        table = shutil.copy(data[0], data[0].with_name(f"{name}.csv"))
        table.write_text(table.read_text("utf-8").replace(",ward,", ",site,"))
        table = table.rename(table.with_name(f"{name} of {MARKER}.csv"))
        found = oncofed.evaluate(run, table, skip_unreadable=True, find_copies=False)
    assert any("were used to train" in alarm and MARKER in alarm for alarm in found["alarms"])
    assert_names_nothing(run)
    assert "were used to train or tune this model" in text_of(Path(found["folder"]))
    names = [row["Data"].split(": ")[1] for row in rows_of(run / "tables/validation.csv")[1:]]
    assert len(set(names)) == 2 and all(name.startswith(("A + B", "B + A")) for name in names)


def test_an_adapted_model_and_its_onnx_graph_do_not_name_the_table(trained, data, home):
    pytest.importorskip("onnxscript")
    table = data[1].with_name(f"cases of {MARKER}.csv")
    table.write_text(data[1].read_text("utf-8").replace(",ward,", ",site,"))
    oncofed.adapt(trained[0], table, out=home / "adapted", skip_unreadable=True, find_copies=False)
    in_this_process("export", home / "adapted", onnx=home / "adapted/model.onnx")
    for name in ("model.safetensors", "model.onnx"):
        content = (home / "adapted" / name).read_bytes()
        assert b"adapted to" in content and MARKER.encode() not in content


def test_a_cross_validation_names_nothing(data, home):
    metrics = oncofed.train(data, out=home / "folds", folds=2, **QUICK)
    assert MARKER in str(metrics["warnings"])
    assert_names_nothing(home / "folds")


def test_a_real_sites_own_report_names_nothing(data, home):
    link = Direct(data, home / "sites", skip_unreadable=True)
    run_on_real_sites(link, home / "coordinator", draw_report, rounds=0)
    (own,) = home.glob("sites/north/runs/*")
    draw_report(RunFolder(own))
    assert f"gone {MARKER}.png" in (own / "metrics.json").read_text("utf-8")
    assert_names_nothing(own)
    assert_names_nothing(home / "coordinator")


def test_a_comparison_names_nothing_even_of_a_run_that_failed(data, home):
    out = home / "grid"
    metrics = oncofed.compare(data, out=out, methods="fedavg,fedprox", seeds=1, **QUICK)
    assert MARKER in str(metrics["warnings"]) and MARKER in str(metrics["scenarios"][0]["notes"])
    metrics["results"][1]["problem"] = f"Could not read {home}/north/scan {MARKER} 1.png again."
    (out / "metrics.json").write_text(json.dumps(metrics))
    draw_report(RunFolder(out))
    assert_names_nothing(out)
    assert "Could not read (a local path)." in text_of(out)


def test_a_tuning_names_neither_its_table_of_optima_nor_its_models_folder(data, home, encoder):
    optima = home / f"optima of {MARKER}.csv"
    optima.write_text(
        f"model,scheme,learning_rate,batch_size,optimizer,remark\n{encoder},north,0.01,8,sgd,new\n"
    )
    settings = {key: value for key, value in QUICK.items() if key != "model"}
    metrics = oncofed.tune(data, out=home / "tuning", optima=optima, seeds=1, **settings)
    assert MARKER in metrics["results"][0]["model"]
    assert_names_nothing(home / "tuning")
    assert not [path for path in (home / "tuning").glob("[ft]*/*") if MARKER in path.name]
    assert "--optima: remark is no setting" in text_of(home / "tuning")


def test_boxes_that_miss_the_tissue_are_counted_and_not_named(home):
    root, labels, boxes = home / "films", ["path,label,patient"], ["path,x,y,width,height"]
    for number in range(16):
        pixels, box = film([0, number], "LEFT", number % 2)
        name = save(root / f"film {MARKER} {number}.png", pixels).name
        labels.append(f"{name},{number % 2},{MARKER}-{number}")
        boxes.append(",".join(map(str, (name, *(box if number else (108, 0, 10, 10))))))
    (root / "labels.csv").write_text("\n".join(labels))
    (root / f"boxes of {MARKER}.csv").write_text("\n".join(boxes))
    asked = OF_FILMS | {"boxes": root / f"boxes of {MARKER}.csv"}
    metrics = oncofed.train(root / "labels.csv", out=home / "lesions", **asked)
    assert f"film {MARKER} 0.png" in str(metrics["warnings"])
    assert_names_nothing(home / "lesions")
    page = text_of(home / "lesions")
    assert "no tissue in 1 of 16 boxes" in page and "--boxes gives 16 boxes on 16 images" in page


def test_a_model_of_slides_does_not_say_where_its_encoder_lies_but_its_run_finds_it(home, encoder):
    root, lines = home / "tiles", ["path,label,slide"]
    for number in range(32):
        name = save(root / f"{MARKER} {number}.png", texture([4, number])).name
        lines.append(f"{name},{number // 2 % 2},{MARKER}-{number // 2}")
    (table := root / "labels.csv").write_text("\n".join(lines))
    asked = QUICK | {"model": encoder, "weights": "imagenet", "bag": "slide"}
    oncofed.train(table, out=home / "bags", **asked)
    assert oncofed.evaluate(home / "bags", table)["test"]["images"] == 16
    assert_names_nothing(home / "bags")
    alone = shutil.copy(home / "bags/model.safetensors", root)
    with pytest.raises(OncofedError, match="with `encoder`"):
        oncofed.evaluate(alone, table)
    assert oncofed.evaluate(alone, table, encoder=encoder)["test"]["images"] == 16


def test_a_column_of_patient_ids_cannot_enter_a_model_file_as_a_covariate(data, home):
    with pytest.raises(OncofedError, match="names single patients or files"):
        oncofed.train(data, out=home / "refused", covariate="path", **QUICK)


@pytest.mark.parametrize(
    ("earlier", "kept"),
    [
        (
            "/d/X a: left out as not images: 2 files, such as X b.doc.",
            "DATA: left out as not images: 2 files.",
        ),
        ("/d/X a: left out as masks, and not scans: 1 file (X (1).png).", "and not scans: 1 file."),
        ("2 images are labelled both cancer and not: /d/X a/X.png = /d/X a/X 2.png.", "and not."),
        ("1 picture comes out blank, and will be used: /d/X a/X.png. Look with it.", "used. Look"),
        (
            "The sites as given share 1 patient, such as that of /d/X/X.png. Each is kept.",
            "t. Each",
        ),
        (
            "--skip-unreadable left out 2 unusable files or rows: /d/X a, row 3: X.",
            "files or rows.",
        ),
        (
            "3 of 9, so the scores are inflated: X 1.png, X. Evaluate on others.",
            "inflated. Evaluate",
        ),
        ("X a: X.csv: no image is named in row 4; read as remarks.", "DATA: no image is named"),
        ("X boxes.csv gives 80 boxes on 40 images.", "--boxes gives 80 boxes on 40 images."),
        ("The model sees no tissue in 1 of 9 boxes, on X.png. If that is many", "9 boxes. If"),
        ('/d/X a: the classes lie below folders such as "X". If those are', "below other folders"),
        ("/d/X a: labels come from the folders' names, and X.csv is not read.", "a table is not"),
        ("/d/X a/X.pt does not name its encoder. Check it.", "A feature file does not name"),
        ("Nobody foresaw C:\\X\\X 1.png here.", "Nobody foresaw (a local path)."),
    ],
)
def test_the_warnings_of_an_earlier_release_lose_their_names_too(earlier, kept):
    shared = without_names(earlier, {"/d/X a": "DATA"})
    assert kept in shared and "X" not in shared and shared.endswith("are in metrics.json.")


def test_a_message_without_names_is_left_as_it_is():
    message = 'Site "a/b" has 3 and/or 4 images of benign / malignant: see tables/sites.csv.'
    assert without_names(message, {"/d/north": "DATA"}) == message
