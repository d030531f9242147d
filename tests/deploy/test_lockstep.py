import pytest
import torch

from oncofed.deploy import messages
from oncofed.deploy.lockstep import Lane, in_step


class Echo:
    """Sites that answer with their name and the message. The slow one takes three polls."""

    members, keys = ("quick", "slow"), {}

    def __init__(self):
        self.trips, self.due = 0, {}

    def post(self, message, sites):
        self.trips += 1
        for site in sites:
            parts = [site.encode() + part for part in messages.decode_batch(message)]
            self.due[site] = [3 if site == "slow" else 1, messages.encode_batch(parts)]

    def poll(self):
        for entry in self.due.values():
            entry[0] -= 1
        return {site for site, (polls, _) in self.due.items() if polls <= 0}, set()

    def take(self, site, most_bytes):
        return self.due[site][1]

    def withdraw(self):
        self.due = {}


def ask(lane, message):
    lane.post(message, lane.members)
    while lane.poll()[0] != set(lane.members):
        pass
    replies = [lane.take(site, 99) for site in lane.members]
    lane.withdraw()
    return replies


def job(lane, name, questions):
    def work():
        torch.manual_seed(questions)
        return [(ask(lane, b"%b%d" % (name, n)), torch.rand(1).item()) for n in range(questions)]

    return work


def test_jobs_in_step_share_trips_and_each_gets_its_own_replies_and_random_numbers():
    link, lengths = Echo(), {b"x": 2, b"y": 4, b"z": 3}
    jobs = {(lane := Lane(link)): job(lane, name, n) for name, n in lengths.items()}
    for (name, questions), results in zip(lengths.items(), in_step(jobs, 999), strict=True):
        torch.manual_seed(questions)
        assert results == [
            ([b"quick%b%d" % (name, n), b"slow%b%d" % (name, n)], torch.rand(1).item())
            for n in range(questions)
        ]
    assert link.trips == 4


def test_one_jobs_error_ends_the_others():
    link, ended = Echo(), []
    one, other = Lane(link), Lane(link)

    def endless():
        try:
            while True:
                ask(one, b"again")
        finally:
            ended.append(True)

    with pytest.raises(ZeroDivisionError):
        in_step({one: endless, other: lambda: len(ask(other, b"once")) / 0}, 999)
    assert ended and not link.due
