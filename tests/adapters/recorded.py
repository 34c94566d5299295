"""Replies recorded from Slurm 22.05, Son of Grid Engine 8.1.9 and HTCondor 23.9."""

import json
from pathlib import Path

from broker.adapters.base import Request
from broker.model.native import Reply
from broker.model.resources import Layout
from broker.model.sites import QueueSettings


def recorded(system, case):
    record = json.loads((Path(__file__).parent / "fixtures" / system / f"{case}.json").read_text())
    return Reply(record["exit"], record.get("stdout", ""), record.get("stderr", ""))


def make_request(settings=None, **fields):
    defaults = {"token": "tok", "script": "/spool/run.sh", "queue": "pool", "layout": Layout()}
    return Request(settings=QueueSettings(**settings or {}), **defaults | fields)
