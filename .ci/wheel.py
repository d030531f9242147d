"""Installs oncofed outside the checkout, in each way that the docs name, and runs the examples."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path
from urllib.request import urlopen

import nbclient
import nbformat

ROOT = Path(__file__).resolve().parents[1]


def run(*command, **options):
    print("+", shlex.join(map(str, command)), flush=True)
    subprocess.run(list(map(str, command)), check=True, **options)


def installed(folder, source):
    """An environment with oncofed from `source`. It borrows this one's libraries."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    python = folder / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", source)
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run(
        python,
        "-c",
        f"import oncofed; assert oncofed.__file__.startswith({str(folder)!r})",
        cwd=folder,
    )
    return packages / "oncofed"


def files_in(package):
    return {
        path.relative_to(package)
        for path in package.rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }


def assert_that_the_console_lists(run_folder, oncofed, work):
    command = [oncofed, "ui", "--port", "0"]
    with subprocess.Popen(command, cwd=work, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line.strip() for line in server.stdout if "http://" in line)
            assert run_folder in urlopen(address).read().decode()
        finally:
            server.terminate()


def small_install(clone):
    """Installs as the README does on Linux without a GPU, and returns the command."""
    for name in ("install", "src"):
        shutil.copytree(ROOT / name, clone / name)
    for name in ("Makefile", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    run("make", "-s", "install", "PYTORCH=conda-forge", cwd=clone, stdout=subprocess.DEVNULL)
    size = sum(path.lstat().st_size for path in (clone / ".venv").rglob("*"))
    assert size < 2e9, f"The small install takes {size / 1e9:.2f} GB."
    return clone / ".venv/bin/oncofed"


with tempfile.TemporaryDirectory() as temporary:
    work = Path(temporary).resolve()
    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", work, ROOT)
    package = installed(work / "from-wheel", next(work.glob("*.whl")))
    assert files_in(package) == files_in(ROOT / "src/oncofed") >= {Path("py.typed")}
    # Flower holds typer back here, but a user without it gets the newest.
    newest = "install", "-q", "--target", package.parent, "typer"
    run(sys.executable, "-m", "pip", *newest)
    os.environ["ONCOFED_CACHE"] = str(work / "cache")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    tutorial = (ROOT / "docs/tutorial.md").read_text("utf-8").replace("\\\n", "")
    commands = re.findall(r"^oncofed (.*)", tutorial, re.MULTILINE)
    assert commands
    for command in commands:
        run(work / "from-wheel/bin/oncofed", *shlex.split(command), cwd=work)
    run(work / "from-wheel/bin/oncofed", "export", "runs/two", "--onnx", "model.onnx", cwd=work)
    os.environ["PATH"] = f"{work / 'from-wheel/bin'}{os.pathsep}{os.environ['PATH']}"
    notebook = nbformat.read(ROOT / "docs/example.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=work)
    assert "it is blank" in notebook.cells[-1].outputs[-1].data["text/html"]
    os.environ["XDG_STATE_HOME"] = str(work / "state")
    assert_that_the_console_lists("runs/two", work / "from-wheel/bin/oncofed", work)
    others = {}
    if (ROOT / ".git").exists():
        installed(work / "from-git", f"git+{ROOT.as_uri()}")
        run(work / "from-git/bin/oncofed", "new", "aggregation", cwd=work)
        others["runs/from-git"] = work / "from-git/bin/oncofed"
    if sys.platform == "linux":
        others["runs/small"] = small_install(work / "clone")
    for out, oncofed in others.items():
        data = "runs/tutorial/synthetic-data/synthetic-rural"
        run(oncofed, "train", data, "--image-size", "112", "--out", out, cwd=work)
        assert_that_the_console_lists(out, oncofed, work)
