"""The two classes of our one FLARE job. They move files between two mail folders, and no more.

The work is done outside the job, so the job can be replaced at any time and nothing is lost.
They take no arguments: each finds its folder in the environment of its own machine.
"""

import os
import re
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from nvflare.apis.controller_spec import Task
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply

from oncofed.base.errors import OncofedError
from oncofed.base.files import write_bytes
from oncofed.deploy.flare.mail import LETTER, MAIL, PAUSE, REPLY, WANTED

PART_BYTES = 64 * 2**20
_ARRIVED = "arrived"  # how many bytes of a letter the site has, while it lacks some


class Dispatcher(Controller):  # type: ignore[misc]
    """Runs at the server: sends each waiting letter to its sites, and stores their replies."""

    def __init__(self) -> None:
        super().__init__(task_check_period=0.05)

    def start_controller(self, fl_ctx: Any) -> None:
        pass

    def stop_controller(self, fl_ctx: Any) -> None:
        pass

    def process_result_of_unknown_task(self, *arguments: Any, **keywords: Any) -> None:
        """Ignores a late reply. A site's state counts only once a later query names its round."""

    def control_flow(self, abort_signal: Any, fl_ctx: Any) -> None:
        mail, sent = Path(os.environ[MAIL]), dict[Path, Any]()
        while not abort_signal.triggered:
            time.sleep(PAUSE)
            with suppress(OSError):  # a letter may be withdrawn at any moment
                wanted = set(mail.glob(f"*/*{WANTED}"))
                for marker in sent.keys() - wanted:
                    if (task := sent.pop(marker)).is_standing:
                        self.cancel_task(task)
                    task.data.clear()  # FLARE's records keep the task, and so its megabytes
                present = {client.name for client in fl_ctx.get_engine().get_clients()}
                for marker in wanted:
                    start = sent[marker].props.get(_ARRIVED) if marker in sent else 0
                    is_due = start is not None and not marker.with_suffix(REPLY).exists()
                    if is_due and marker.stem in present:
                        keep = partial(_keep, marker)
                        task = Task("letter", _part_of(marker, start), result_received_cb=keep)
                        self.broadcast(task, fl_ctx, [marker.stem], min_responses=0)
                        sent[marker] = task


def _part_of(marker: Path, start: int) -> Any:
    """Reads one part of a letter, since FLARE's job dies of a message of 4 GiB."""
    with marker.with_name(LETTER).open("rb") as letter:
        size = letter.seek(0, os.SEEK_END)
        letter.seek(start)
        part = letter.read(PART_BYTES)
    return Shareable({"id": marker.parent.name, "size": size, "start": start, "bytes": part})


def _keep(marker: Path, client_task: Any, fl_ctx: Any) -> None:
    result, client_task.result = client_task.result, None
    if isinstance(arrived := result.get(_ARRIVED), int) and arrived >= 0:
        client_task.task.data.clear()
        client_task.task.props[_ARRIVED] = arrived
    reply = result.get("bytes")
    if isinstance(reply, bytes | bytearray | memoryview) and marker.exists():
        with suppress(OncofedError):
            write_bytes(marker.with_suffix(REPLY), memoryview(reply), durable=False)


class Courier(Executor):  # type: ignore[misc]
    """Runs at a site: stores a letter in the mail folder, and sends back the reply that appears."""

    def execute(self, task_name: str, shareable: Any, fl_ctx: Any, abort_signal: Any) -> Any:
        try:
            if not re.fullmatch(r"[0-9a-f]{16}", name := shareable["id"]):
                return make_reply(ReturnCode.BAD_TASK_DATA)
            letter = Path(os.environ[MAIL], f"{name}.{LETTER}")
            # Letters go first: one that has lost its reply would be answered again.
            for old in sorted(letter.parent.glob("[0-9a-f]*"), key=lambda p: p.suffix == REPLY):
                if old.stem != name:
                    old.unlink(missing_ok=True)
            if not letter.exists():  # else it is under way since an earlier job
                with (coming := letter.with_suffix(".coming")).open("ab") as file:
                    if file.tell() == shareable["start"]:
                        file.write(shareable["bytes"])
                    arrived = file.tell()
                if arrived < shareable["size"]:
                    return Shareable({_ARRIVED: arrived})
                coming.replace(letter)
            while not letter.with_suffix(REPLY).exists():
                if abort_signal.triggered:
                    return make_reply(ReturnCode.TASK_ABORTED)
                time.sleep(PAUSE)
            return Shareable({"bytes": letter.with_suffix(REPLY).read_bytes()})
        except Exception:  # FLARE would send the exception's text to the server
            return Shareable({"bytes": b""})
