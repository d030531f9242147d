"""Runs oncofed's command line, or a script, with stopwatches on it, and prints them as JSON.

python benchmarks/watched.py oncofed ARGUMENTS...
python benchmarks/watched.py plain_fedavg.py ARGUMENTS...
"""

import json
import runpy
import sys
import threading
import time
from contextlib import redirect_stdout
from importlib import import_module

import psutil

seen = {"computing": 0.0, "rounds": [], "decoded": 0, "first_step": None, "memory": 0}


def watch(owner, name, after):
    """Calls `after(started)` when each call ends."""
    original = getattr(owner, name)

    def watched(*arguments, **keywords):
        started = time.perf_counter()
        result = original(*arguments, **keywords)
        after(started)
        return result

    setattr(owner, name, watched)


def computed(started):
    seen["computing"] += time.perf_counter() - started


def round_ended(_):
    seen["rounds"].append({"at": time.perf_counter(), "computing": seen["computing"]})


def watch_memory():
    """The peak of what is resident and not a mapped file."""
    process = psutil.Process()
    while True:
        memory = process.memory_info()
        seen["memory"] = max(seen["memory"], memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.2)


def run_oncofed():
    from oncofed.base.process import set_up_process

    set_up_process()
    import torch

    from oncofed.cli.main import main
    from oncofed.data.images import pixels
    from oncofed.modalities import image
    from oncofed.runs import fit
    from oncofed.training.learner import Learner

    import_module("oncofed.cli.commands")
    import_module("oncofed.runs.run")
    imported = time.perf_counter()

    def stepped(started):
        seen["first_step"] = seen["first_step"] or started - imported

    watch(Learner, "backward", computed)  # forward and backward, in training
    watch(image, "of_pixels", computed)  # in validation
    watch(torch.optim.Adam, "step", computed)
    watch(Learner, "backward", stepped)
    watch(fit, "save_state", round_ended)
    watch(pixels, "decode", lambda _: seen.update(decoded=seen["decoded"] + 1))
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            raise
    seen["seconds"] = time.perf_counter() - imported


def run_script():
    import torch

    watch(torch.nn.Module, "load_state_dict", round_ended)  # which it does once a round
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    del sys.argv[0]
    threading.Thread(target=watch_memory, daemon=True).start()
    with redirect_stdout(sys.stderr):
        run_oncofed() if sys.argv[0] == "oncofed" else run_script()
    print(json.dumps(seen))
