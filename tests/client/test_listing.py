"""A listing that is cut anywhere, even by a restart of the daemon, still gives each job once."""

import json

import pytest

from broker.client.listing import job_pages
from broker.client.wire import ConnectionLostError, Request

REPLY = b'[{"id":"9"},{"id":"10.2"}\n,{"id":"10.11"}\n,{"id":"11"}\n]\n'


class CutOnce:
    def __init__(self, at):
        self.at = at

    def chunks(self, request):
        if self.at is not None:
            yield REPLY[: self.at]
            raise ConnectionLostError("the log")
        yield from (REPLY[at : at + 7] for at in range(0, len(REPLY), 7))

    def await_restart(self):
        self.at = None


@pytest.mark.parametrize("at", range(0, len(REPLY), 9))
def test_a_listing_goes_on_after_a_restart(at):
    pages = job_pages(CutOnce(at), Request("GET", "jobs"))
    assert [job for page in pages for job in page] == json.loads(REPLY)
