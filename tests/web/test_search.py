"""The pages and the totals of a search, as a real daemon answers them."""

import json
from urllib.parse import urlencode

import pytest

from broker.daemon.views.search.totals import BLOCK_SIZE
from broker.model.spec import JobSpec
from broker.model.states import Control
from tests.daemon.plain_http import fetch
from tests.system.harness import local_site, running
from tests.web.browser import page

SINGLES = BLOCK_SIZE + 10
ARRAY, ODD_NAME = str(SINGLES + 1), str(SINGLES + 2)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    directory = tmp_path_factory.mktemp("search")
    with running(directory, {"here": local_site(directory)}) as broker, page(broker) as address:
        held = {"command": ("true",), "directory": str(broker.directory), "hold": True}
        broker.client.submit_all(JobSpec(name="step", **held) for _ in range(SINGLES))
        broker.submit("--hold", "--name", "part-{index}", "--array", "0-238:2", "--", "true")
        broker.job("true", name="run[1] of 2024", labels={"set": "a"}, hold=True)
        yield broker, lambda **query: json.loads(fetch(f"{address}overview?{urlencode(query)}").text)["jobs"]


def all_ids(search, **query):
    found = search(**query)
    rest = [] if found["next"] is None else all_ids(search, **query | {"start": found["next"]})
    return [row["id"] for row in found["rows"]] + rest


def test_the_pages_together_have_each_job_once(scene):
    _, search = scene
    assert all_ids(search) == [str(number) for number in range(SINGLES + 2, 0, -1)]
    assert all_ids(search, array=ARRAY) == [f"{ARRAY}.{index}" for index in range(0, 239, 2)]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"text": "12"}, ["12"]),
        ({"text": "2024"}, [ODD_NAME]),
        ({"text": "*202"}, [ARRAY + ".202", ODD_NAME]),
        ({"text": "run[1]"}, [ODD_NAME]),
        ({"text": "label:set"}, [ODD_NAME]),
        ({"text": "label:set=b"}, []),
        ({"text": "part-23"}, [ARRAY]),
        ({"text": "12", "array": ARRAY}, [f"{ARRAY}.12"]),
        ({"text": "t-23", "array": ARRAY}, [f"{ARRAY}.{index}" for index in range(230, 239, 2)]),
        ({"text": "12", "state": "done"}, []),
    ],
)
def test_a_text_is_an_id_or_parts_of_a_name_or_a_label(scene, query, found):
    assert sorted(all_ids(scene[1], **query)) == found


def test_the_totals_follow_changes_in_every_block(scene):
    broker, search = scene
    jobs = SINGLES + 120 + 1
    assert search()["totals"] == {"held": jobs}
    broker.client.control(Control.CANCEL, "1", f"{ARRAY}.4")
    assert search(text="nothing")["totals"] == {"held": jobs - 2, "cancelled": 2}
