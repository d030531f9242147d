"""Flower as the pipe: the ServerApp and ClientApp that `oncofed new flower` names.

It carries the same messages as FLARE, and gives the same model, but each message takes several
seconds longer. A method that is not shipped must be installed under an entry point.
"""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from oncofed.base.errors import OncofedError
from oncofed.base.files import absolute
from oncofed.base.process import log_to_stderr, set_up_process
from oncofed.base.progress import announce, hushed
from oncofed.deploy.desk import WaitingDesk
from oncofed.deploy.guards.policy import with_news_of_node
from oncofed.deploy.real_study import study_for_sites, without_local_settings
from oncofed.deploy.settings import SiteSettings, check_name
from oncofed.federation.failures import Code
from oncofed.report import draw_report
from oncofed.runs.folder import RunFolder
from oncofed.study.checking import checked
from oncofed.study.file import as_key
from oncofed.study.given import given_settings
from oncofed.tracking import tracked

server_app = ServerApp()  # Flower looks for a plain assignment
client_app = ClientApp()
_RETRY = 10  # seconds before a message that a node failed on is sent again
_INTRODUCTION = 120  # seconds
_TTL = 30 * 86_400


def _packed(message: bytes) -> RecordDict:
    """Wraps a message as one flat array, since Flower's time goes by the number of arrays."""
    return RecordDict({"oncofed": ArrayRecord({"bytes": Array(np.frombuffer(message, np.uint8))})})


def _unpacked(message: Message) -> bytes:
    return message.content.array_records["oncofed"]["bytes"].numpy().tobytes()


class FlowerLink:
    """A `Link` over Flower's grid of nodes."""

    def __init__(self, grid: Grid, sites: int) -> None:
        announce(f"Waiting for {sites} sites.")
        self._grid, self._nodes, self._met = grid, dict[str, int](), set[int]()
        while len(self._nodes) < sites:
            self._meet()
            time.sleep(1)
        self.members, self.keys = sorted(self._nodes), dict[str, str]()
        self.withdraw()

    def _meet(self) -> set[int]:
        """Asks new nodes their names, and returns those online. A restart may change an ID."""
        online = set(self._grid.get_node_ids())
        queries = [Message(RecordDict(), node, "query") for node in online - self._met]
        names = set()
        for reply in self._grid.send_and_receive(queries, timeout=_INTRODUCTION) if queries else ():
            name = "" if reply.has_error() else str(reply.content.config_records["site"]["name"])
            if not name or name in names:
                raise OncofedError(
                    f"Node {reply.metadata.src_node_id} has no name of its own, or wrong settings. "
                    "Its log says which. Check its --node-config."
                )
            names.add(name)
            self._nodes[check_name(name)] = reply.metadata.src_node_id
            self._met.add(reply.metadata.src_node_id)
        return online

    def post(self, message: bytes, sites: Sequence[str]) -> None:
        for site in sites:
            self._messages[site], self._due[site] = message, 0.0
            self._replies.pop(site, None)

    def poll(self) -> tuple[set[str], set[str]]:
        online = self._meet()
        for site, due in list(self._due.items()):
            if due <= time.monotonic() and self._nodes[site] in online:
                message = Message(
                    _packed(self._messages[site]), self._nodes[site], "train", ttl=_TTL
                )
                self._sent |= dict.fromkeys(self._grid.push_messages([message]), site)
                del self._due[site]
        time.sleep(0.5)
        for reply in self._grid.pull_messages(list(self._sent)) if self._sent else ():
            site = self._sent.pop(reply.metadata.reply_to_message_id)
            if reply.has_error():
                announce(f"Flower could not run {site}'s query; its log says why. Trying again.")
                self._due[site] = time.monotonic() + _RETRY
            else:
                self._replies[site] = _unpacked(reply)
        return set(self._replies), {s for s, node in self._nodes.items() if node not in online}

    def take(self, site: str, most_bytes: int) -> bytes | None:
        return self._replies[site] if len(self._replies[site]) <= most_bytes else None

    def withdraw(self) -> None:
        self._messages, self._due = dict[str, bytes](), dict[str, float]()
        self._sent, self._replies = dict[str, str](), dict[str, bytes]()


@server_app.main()
def _serve(grid: Grid, context: Context) -> None:
    set_up_process()
    log_to_stderr()
    from oncofed.deploy.real_sites import train_on_real_sites

    config = context.run_config
    given = given_settings(str(config["study"]), {}, for_real_sites=True)
    folder = RunFolder(absolute(str(config["out"])))
    begun, given = folder.definition("federation"), folder.with_proposed_recipe(given)
    with hushed():
        study_for_sites(given, int(config["sites"]), begun)  # refuses before any waiting
    link = FlowerLink(grid, int(config["sites"]))  # which may meet more sites than that
    study = without_local_settings(study_for_sites(given, len(link.members), begun), begun)
    tracked(
        lambda: train_on_real_sites(study, folder, link, draw_report, desk=WaitingDesk()),
        given,
        folder,
    )
    announce(f"Report: {folder / 'report.html'}")


def _site_config(context: Context) -> tuple[str, Path, Path, SiteSettings]:
    """Reads the site's name, folder, data and settings, from the node's configuration alone."""
    values = {as_key(key): value for key, value in context.node_config.items()}
    if missing := [key for key in ("name", "folder", "data") if key not in values]:
        raise OncofedError(f"--node-config lacks {', '.join(missing)}.")
    name, folder, data = (str(values.pop(key)) for key in ("name", "folder", "data"))
    given = given_settings(str(values.pop("config")) if "config" in values else None, values)
    settings = checked(SiteSettings, given.values, given.files)
    return check_name(name), absolute(folder), absolute(data), settings


@client_app.query()
def _introduce(message: Message, context: Context) -> Message:
    try:
        name = _site_config(context)[0]
    except OncofedError as error:  # whose text Flower would send to the server
        logging.getLogger("flwr").error(str(error))
        name = ""
    return Message(RecordDict({"site": ConfigRecord({"name": name})}), reply_to=message)


@client_app.train()
def _answer(message: Message, context: Context) -> Message:
    set_up_process()
    log_to_stderr()
    from oncofed.deploy.agent import Agent
    from oncofed.deploy.messages import encode_reply

    try:
        name, folder, data, configured = _site_config(context)
        agent = Agent(name, folder, data, with_news_of_node(folder, configured), draw_report)
        reply = agent.answer(_unpacked(message))
    except OncofedError as error:
        logging.getLogger("flwr").error(str(error))
        reply = encode_reply(Code.FAILED)
    return Message(_packed(reply), reply_to=message)
