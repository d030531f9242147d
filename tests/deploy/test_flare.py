"""One federation of real processes on loopback, which each test here finds whole, in any order."""

import json
import os
import re
import select
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
import torch
from federations import (
    MARKER,
    OPEN,
    OWN,
    assert_memories_are_in_step,
    encoded,
    holding_marker,
    largest_gap,
    marked_sites,
    run,
    showing_an_update,
)
from making import (
    TINY,
    command,
    in_this_process,
    is_alive,
    is_listening,
    oncofed_cli,
    rows_of,
    stopped_after,
    until,
)

import oncofed
from oncofed import OncofedError
from oncofed.base.tensors import Tensors
from oncofed.deploy import messages
from oncofed.deploy.flare import engine, identities, invitations, policy, relay
from oncofed.deploy.flare.door import GUEST
from oncofed.deploy.flare.mail import MailLink
from oncofed.deploy.flare.rehearse import set_up, started
from oncofed.federation import queries, release

pytestmark = [
    pytest.mark.servers,
    pytest.mark.usefixtures("no_report"),
    pytest.mark.skipif(os.name != "posix", reason="FLARE"),
]


class Cable:
    """Passes a site's connections on to the server, until it is cut."""

    def __init__(self, port):
        self.listener, self.is_cut = socket.create_server(("127.0.0.1", 0)), False
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                threading.Thread(target=self.carry, args=[near, port], daemon=True).start()

    def carry(self, near, port):
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", port)) as far:
            while not self.is_cut:
                for end in select.select([near, far], [], [], 0.1)[0]:
                    if not (data := end.recv(2**20)):
                        return
                    (far if end is near else near).sendall(data)


class Federation:
    def __init__(self, root, stack):
        self.stack, self.tables, self.processes = stack, marked_sites(root / "data"), {}
        self.home, self.sites = set_up(root, ["a", "b", "c"])
        self.cable = Cable(port := self.home.record["port"])
        stack.callback(self.cable.listener.close)
        config = identities.kit_in(self.sites[2] / "flare") / "startup/fed_client.json"
        config.write_text(
            config.read_text("utf-8").replace(
                f":{port}", f":{self.cable.listener.getsockname()[1]}"
            )
        )
        for name in ("server", "a", "b", "c"):
            self.start(name)

    def start(self, name):
        signal.signal(signal.SIGINT, signal.default_int_handler)  # else it may inherit "ignore"
        if name == "server":
            process = started(self.home.path, "serve")
        else:
            number = "abc".index(name)
            process = started(
                self.sites[number], "join", self.tables[number], *command(**OWN | OPEN)[3:]
            )
        self.processes[name] = psutil.Process(self.stack.enter_context(process).pid)

    def mend(self):
        """Undoes whatever an earlier test did to it."""
        if self.home.record["removed"]:
            self.home.update(removed=[])
            self.kill("server")
        for name, process in self.processes.items():
            if not is_alive(process):
                self.start(name)
        self.until_ready()

    def kill(self, name):
        if not is_alive(self.processes[name]):
            return
        family = self.processes[name].children(recursive=True)
        self.processes[name].kill()
        until(lambda: not any(map(is_alive, family)))

    def until_ready(self, names="abc"):
        until(lambda: (self.home.status() or {}).get("ready") == list(names))

    def link(self, faults):
        """faults: by round, what happens while site c holds its task. c then works on."""
        link = MailLink(self.home)
        post = link.post

        def post_with_fault(message, sites):
            task = messages.decode_query(message).query
            if not (isinstance(task, queries.Train) and task.round in faults):
                return post(message, sites)
            self.until_ready()
            (held := self.processes["c"]).suspend()
            post(message, sites)
            until(lambda: any(self.sites[2].glob(f"mail/{link._replies['c'].parent.name}*")))
            is_held_on = False
            try:
                is_held_on = faults.pop(task.round)()
            finally:
                if is_alive(held) and not is_held_on:
                    held.resume()
            return None

        link.post = post_with_fault
        return link


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    with ExitStack() as stack:
        yield Federation(tmp_path_factory.mktemp("federation"), stack)


@pytest.fixture
def federation(standing):
    standing.mend()
    return standing


def test_the_commands_check_a_site_show_who_is_there_and_train(federation, tmp_path):
    federation.until_ready()
    checked = oncofed_cli("federation", "check", federation.sites[0], federation.tables[0], **OWN)
    assert [line.split(":")[0] for line in checked.stdout.splitlines()] == [
        "Data",
        "Studies",
        "Roster",
        "Version",
        "Fingerprint",
        "Connection",
        "Clock",
        "Next",
        "Flags",
    ]
    seen = json.loads(oncofed_cli("federation", "status", federation.home.path, "--json").stdout)
    assert seen["sites"] == dict.fromkeys("abc", "connected")
    shared = {name: value for name, value in TINY.items() if name not in OWN}
    shared |= {"exact": True, "secure_aggregation": False}
    done = oncofed_cli("federation", "train", federation.home.path, out=tmp_path / "real", **shared)
    assert "Round 2" in done.stderr and "report.html" in done.stdout, done.stderr
    oncofed.train(federation.tables, out=tmp_path / "simulated", **TINY)
    assert largest_gap(tmp_path / "real", tmp_path / "simulated") <= 1e-5
    for site in federation.sites:
        (own,) = site.glob("runs/real-*")
        assert largest_gap(own, tmp_path / "real") == 0 and (own / "report.html").exists()
    keys = {path.read_bytes() for path in federation.home.path.rglob("*.key")}
    assert not keys & {path.read_bytes() for path in federation.sites[0].rglob("*.key")}


def test_a_study_without_flags_is_private_and_each_site_scores_its_model_afterwards(
    federation, tmp_path
):
    small = {name: TINY[name] for name in ("model", "weights", "image_size")}
    arguments = "federation", "train", federation.home.path, "--allow-few-patients", "--json"
    done = oncofed_cli(*arguments, out=tmp_path / "private", **small)
    assert (
        json.loads(done.stdout)["privacy"].items() >= {"epsilon": 3, "shared_noise": True}.items()
    )
    for site in federation.sites:
        (own,) = site.glob("runs/private-*")
        assert largest_gap(own, tmp_path / "private") == 0
        until(lambda own=own: not (own / "checkpoint/delivery.json").exists())
        has_a_test = any(row["split"] == "test" for row in rows_of(own / "splits.csv"))
        assert (own / "report.html").exists() == has_a_test


def test_an_invited_site_joins_in_one_step_and_tests_a_cross_validated_model(federation, tmp_path):
    home, site = federation.home, tmp_path / "late"
    small = {name: TINY[name] for name in ("model", "weights", "image_size")}
    asked = small | {"exact": True, "rounds": 0, "folds": 2, "baselines": True}
    done = oncofed_cli("federation", "train", home.path, "--json", out=tmp_path / "cv", **asked)
    assert json.loads(done.stdout)["test"]["images"] == 82, done.stderr
    in_this_process("federation", "invite", home.path, "late")
    invitation = shutil.copy(home.path / "invitations/late.invitation", tmp_path)
    table = marked_sites(tmp_path / "data", [(9, 7)])[0]
    site.mkdir()
    flags = command(invitation=invitation, **OWN | OPEN)[3:]
    try:
        with started(site, "join", table, *flags):
            until(lambda: "late" in home.status()["ready"])
            again = oncofed_cli("federation", "join", tmp_path / "x", table, invitation=invitation)
            assert again.returncode == 1 and "used already" in again.stderr
            done = oncofed_cli(
                "federation", "evaluate", home.path, tmp_path / "cv", "--exact", "--json"
            )
            assert json.loads(done.stdout)["test"]["images"] == 16, done.stderr
            for member in (site, federation.sites[0]):
                pattern = "runs/*/joint/tables/validation.csv"
                until(
                    lambda m=member, p=pattern: any(
                        "late" in f.read_text("utf-8") for f in m.glob(p)
                    )
                )
    finally:
        record = home.record
        home.update(**{k: {s: record[k][s] for s in "abc"} for k in ("sites", "keys")})


def test_the_pass_in_an_invitation_cannot_pose_as_a_site(federation, tmp_path):
    path, _ = invitations.invite(federation.home, "guest", 1)
    kit = shutil.copytree(identities.kit_in(federation.sites[0] / "flare"), tmp_path / "kit")
    for name in ("client.crt", "client.key"):
        (kit / "startup" / name).write_text(json.loads(path.read_text("utf-8"))["guest_pass"])
    log, refusal = engine.log_of(federation.home.mail), f"'{GUEST}' but claimed endpoint 'a'"
    with engine.running(kit, tmp_path / "mail", "a"):
        until(lambda: refusal in log.read_text("utf-8"))
    path.with_suffix(".json").unlink()


def test_no_fault_changes_the_model_when_every_site_is_needed(federation, tmp_path):
    def restart(name):
        federation.kill(name)
        federation.start(name)

    def cut_link():
        federation.cable.is_cut = True
        federation.processes["c"].resume()
        until(lambda: "c" in federation.home.status()["away_since"])
        federation.cable.is_cut = False

    def job_of(site):
        """A site may have children besides its client, and a job may be starting again."""
        children = federation.processes[site].children
        return until(lambda: [job for child in children() for job in child.children()])[0]

    def kill_flares_own():
        job_of("a").parent().kill()  # its client
        job_of("b").kill()

    def interrupt():
        raise KeyboardInterrupt

    faults = {
        2: lambda: restart("c"),
        3: lambda: restart("server"),
        4: cut_link,
        5: kill_flares_own,
        6: interrupt,
    }
    settings = {"method": "scaffold", "recipe": "paper", "rounds": 6, "quorum": 1}
    with pytest.raises(KeyboardInterrupt):
        run(federation.link(faults), tmp_path / "real", **settings)
    metrics = run(federation.link(faults), tmp_path / "real", **settings)
    oncofed.train(federation.tables, out=tmp_path / "simulated", **TINY | settings)
    assert not faults and largest_gap(tmp_path / "real", tmp_path / "simulated") <= 1e-5
    assert not [warning for warning in metrics["warnings"] if "went on" in warning]


def test_killing_each_end_at_each_step_of_a_masked_sum_changes_nothing_and_shows_no_update(
    federation, tmp_path, monkeypatch
):
    """Each dies while the sites hold an update's task, and again while they open that sum."""
    link, plain, stored, answer = MailLink(federation.home), [], [], release.answer
    post, withdraw, rounds = link.post, link.withdraw, [0]
    faults = {
        (number, kind): name
        for number, name in ((1, "c"), (2, "server"), (3, "train"))
        for kind in (queries.Train, queries.Unmask)
    }

    def post_with_fault(message, sites):
        task = messages.decode_query(message).query
        rounds.append(getattr(task, "round", rounds[-1]))
        name = faults.pop((rounds[-1], type(task)), None)
        post(message, sites)
        if name:
            until(lambda: "a" in link.poll()[0])
            if name == "train":
                raise KeyboardInterrupt
            federation.kill(name)
            federation.start(name)

    def withdraw_after_a_look():
        stored.extend(path.read_bytes() for path in federation.home.mail.glob("*/*.reply"))
        withdraw()

    link.post, link.withdraw = post_with_fault, withdraw_after_a_look
    settings = {"method": "scaffold", "recipe": "paper", "rounds": 3, "secure_aggregation": True}
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(link, tmp_path / "real", **settings)
    metrics = run(link, tmp_path / "real", **settings)

    def noting(site, task):
        plain.extend([reply := answer(site, task)] * isinstance(task, queries.Train))
        return reply

    monkeypatch.setattr(release, "answer", noting)
    oncofed.train(federation.tables, out=tmp_path / "simulated", **TINY | settings)
    assert not faults and largest_gap(tmp_path / "real", tmp_path / "simulated") == 0
    assert [len(record["sites"]) for record in metrics["history"]] == [3, 3, 3]
    federation.kill("server")  # so that its files hold still
    for folder in (federation.home.path, tmp_path / "real"):
        stored += [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    assert not showing_an_update(stored, plain)
    (own,) = federation.sites[0].glob("runs/real-*/checkpoint/journal/record.json")
    assert json.loads(own.read_text("utf-8"))["attempts"]["round-3"]["is_open"]


def test_a_renewed_server_with_a_renewed_root_serves_old_and_renewed_sites(federation, monkeypatch):
    def ends(kit, name):
        return identities._certificate(
            identities.kit_in(kit) / "startup" / name
        ).not_valid_after_utc

    server, site = federation.home.flare / "server", federation.sites[0]
    before = (
        ends(server, "server.crt"),
        ends(server, "rootCA.pem"),
        ends(site / "flare", "client.crt"),
    )
    assert "Stop it" in oncofed_cli("federation", "renew", federation.home.path).stderr
    for name in ("server", "a"):
        federation.kill(name)
    monkeypatch.setattr(identities, "_LIFE", timedelta(4000))  # as if the root were near its end
    in_this_process("federation", "renew", federation.home.path)
    identities.accept(site, identities.approve(federation.home, identities.request(site, "a"))[1])
    after = (
        ends(server, "server.crt"),
        ends(server, "rootCA.pem"),
        ends(site / "flare", "client.crt"),
    )
    assert all(new > old for new, old in zip(after, before, strict=True))
    federation.mend()
    assert federation.home.status()["ready"] == list("abc")


@pytest.mark.parametrize("method", ["feddyn", "scaffold"])
def test_rounds_go_on_without_a_late_or_dead_site_and_it_comes_back_in_step(
    federation, tmp_path, method
):
    out, settings = tmp_path / method, {"method": method, "recipe": "paper"}
    federation.until_ready()
    run(federation.link({}), out, rounds=1, **settings)
    if method == "feddyn":
        run(federation.link({2: lambda: "held on"}), out, rounds=2, round_timeout=1, **settings)
        federation.processes["c"].resume()
    else:
        assert run(federation.link({2: lambda: federation.kill("c")}), out, rounds=2, **settings)[
            "not_reached"
        ] == ["c"]
        federation.start("c")
    metrics = run(federation.link({}), out, rounds=3, quorum=1, **settings)
    assert ["c" in record["sites"] for record in metrics["history"]] == [True, False, True]
    assert not metrics["not_reached"] and re.search(
        'round 2 site "c" (did not answer|was not connected)', str(metrics["warnings"])
    )
    assert_memories_are_in_step(out, federation.sites, metrics)


def test_no_name_or_error_text_reaches_anything_that_the_server_stores(federation, tmp_path):
    image = federation.tables[0].with_name(f"{MARKER}-1.png")
    image.write_bytes((intact := image.read_bytes())[:40])
    with pytest.raises(OncofedError, match='"a" cannot use its data') as refusal:
        run(federation.link({}), tmp_path / "run")
    image.write_bytes(intact)
    assert MARKER in (federation.sites[0] / "errors.log").read_text("utf-8") and MARKER not in str(
        refusal.value
    )
    assert not holding_marker(federation.home.path, tmp_path)


def test_a_certificate_of_another_federation_is_refused(federation, tmp_path):
    _, (stranger,) = set_up(tmp_path, ["a"])

    def answer_to(site):
        context = ssl.create_default_context(cafile=federation.home.flare / "ca/rootCA.pem")
        context.check_hostname, startup = False, identities.kit_in(site / "flare") / "startup"
        context.load_cert_chain(startup / "client.crt", startup / "client.key")
        address = "127.0.0.1", federation.home.record["port"]
        with suppress(OSError), context.wrap_socket(socket.create_connection(address)) as line:
            line.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
            return line.recv(4)
        return b""

    assert (answer_to(federation.sites[0]), answer_to(stranger)) == (b"HTTP", b"")
    with pytest.raises(OncofedError, match="is taken"):
        identities.approve(federation.home, stranger / "a.request")
    renamed = json.loads((stranger / "a.request").read_text("utf-8")) | {"name": "z"}
    (tmp_path / "z.request").write_text(json.dumps(renamed))
    with pytest.raises(OncofedError, match="another identity"):
        identities.approve(federation.home, tmp_path / "z.request")


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM"])
def test_a_server_that_is_serving_stops_when_told_to(federation, how):
    server = federation.processes["server"]
    assert Path(server.cwd()).is_relative_to(federation.home.flare)
    family = [server, *server.children(recursive=True)]
    server.send_signal(getattr(signal, how))
    until(lambda: not any(map(is_alive, family)), 60)
    assert not federation.home.status()


def test_the_server_deletes_a_killed_runs_replies_and_bounds_its_audit_log(federation):
    audit = identities.kit_in(federation.home.flare / "server") / "audit.log"
    assert audit.stat().st_size
    os.truncate(audit, 11 * 2**20)
    program = (
        "import sys, time, pathlib; from oncofed.deploy.flare import home, mail; "
        "mail.MailLink(home.CoordinatorFolder(pathlib.Path(sys.argv[1])))"
        ".post(b'?', ['a']); time.sleep(240)"
    )
    with stopped_after(subprocess.Popen([sys.executable, "-c", program, federation.home.path])):
        until(lambda: any(federation.home.mail.glob("*/a.reply")))
    until(lambda: not any(federation.home.mail.iterdir()) and audit.stat().st_size < 2**20, 60)


def test_a_message_larger_than_one_part_arrives_whole(federation):
    link, weights = MailLink(federation.home), torch.arange(relay.PART_BYTES // 4 + 9)
    link.post(message := encoded(queries.MeasureStatistics(Tensors({"x": weights}))), ["a", "b"])
    until(lambda: link.poll()[0] == {"a", "b"})
    link.withdraw()
    for site in federation.sites[:2]:
        assert [path.read_bytes() == message for path in site.glob("mail/*.letter")] == [True]


def test_a_removed_site_is_refused(federation, tmp_path):
    assert oncofed_cli("federation", "remove", federation.home.path, "c").returncode == 0
    federation.until_ready("ab")
    federation.kill("c")
    again = oncofed_cli("federation", "join", federation.sites[2], federation.tables[2], **OWN)
    assert again.returncode == 1 and "has removed c" in again.stderr
    assert list(run(federation.link({}), tmp_path / "run", rounds=0)["sites"]) == ["a", "b"]


def test_sites_refuse_code_other_classes_and_commands_that_a_lax_server_passes_on(
    federation, tmp_path
):
    from nvflare.fuel.flare_api.flare_api import new_secure_session

    federation.kill("server")
    lax = {"format_version": "1.0", "permissions": {"lead": "any"}}
    kit = identities.kit_in(federation.home.flare / "server")
    (kit / "local/authorization.json").write_text(json.dumps(lax))
    with engine.running(kit, federation.home.mail):
        until(lambda: is_listening(federation.home.record["port"]))
        admin = identities.kit_in(federation.home.flare / "admin")
        session = new_secure_session(identities.ADMIN, str(admin))
        until(lambda: len(session.get_connected_client_list()) == 3)

        def refusal_of(name, executor, code=""):
            job = policy.write_job(tmp_path / name)
            config = job / "app/config/config_fed_client.json"
            config.write_text(config.read_text("utf-8").replace(policy.COURIER, executor))
            if code:
                (job / "app/custom").mkdir()
                (job / "app/custom/own.py").write_text(code)
            job = session.submit_job(str(job))
            until(lambda: session.get_job_status(job).startswith("FINISHED"))
            return str(session.get_job_meta(job)) + (federation.sites[0] / "flare.log").read_text(
                "utf-8"
            )

        assert "BYOC not permitted" in refusal_of(
            "code", "own.Own", f"open({str(tmp_path / 'ran')!r}, 'w')"
        )
        stock = "nvflare.app_common.np.np_trainer.NPTrainer"
        assert re.search(r"NPTrainer.{0,80}not in.{0,20}allow", refusal_of("stock", stock))
        assert "startup" in session.ls_target("server") and "startup" not in session.ls_target("a")
        assert not (tmp_path / "ran").exists()
        session.close()


def test_a_rehearsal_gives_trains_model_and_leaves_no_process(hospitals, tmp_path):
    settings = TINY | {"method": "fednova", "min_class_images": 0}
    arguments = command(
        "federation", "rehearse", *hospitals, "--json", "--exact", out=tmp_path / "real", **settings
    )
    with stopped_after(subprocess.Popen(arguments, stdout=subprocess.PIPE)) as rehearsal:
        until(lambda: (tmp_path / "real/checkpoint/enrolment.safetensors").exists())
        family = psutil.Process(rehearsal.pid).children(recursive=True)
        metrics = json.loads(rehearsal.communicate()[0])
    assert len(family) >= 9 and until(lambda: not any(map(is_alive, family)), 5)
    assert (
        metrics["test"]["tp"]
        == oncofed.train(hospitals, out=tmp_path / "own", **settings)["test"]["tp"]
    )
    assert largest_gap(tmp_path / "real", tmp_path / "own") <= 1e-5
    methods = (tmp_path / "real/methods-paragraph.md").read_text("utf-8")
    assert "in a rehearsal" in methods and "its own machine" not in methods
    assert not {"splits.csv", "predictions.csv", "pictures"} & {
        p.name for p in (tmp_path / "real").iterdir()
    }
