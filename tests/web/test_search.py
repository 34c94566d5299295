"""The pages and the totals of a search, as a real daemon answers them."""

import json
from functools import partial
from urllib.parse import urlencode

import pytest

from broker.daemon.views.search.totals import BLOCK_SIZE
from broker.model.spec import JobSpec
from broker.model.states import Control
from tests.cli.driver import until
from tests.daemon.multiuser.service import python_for_all, service_of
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
        yield broker, partial(search_at, address)


def search_at(address, **query):
    return json.loads(fetch(f"{address}overview?{urlencode(query)}").text)["jobs"]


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


@pytest.mark.slow
def test_the_totals_lose_the_jobs_that_retention_deletes(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path)}, store={"keep": "1s"}) as broker:
        job = broker.job("true", hold=True)
        with page(broker) as address:
            search = partial(search_at, address)
            assert search()["totals"] == {"held": 1}
            broker.client.control(Control.CANCEL, job)
            until(lambda: not search()["rows"])
            until(lambda: not search()["totals"])


@pytest.mark.slow
@pytest.mark.lab
def test_at_a_shared_service_a_search_covers_only_the_callers_jobs():
    with python_for_all() as python, service_of(python) as service:
        service.configure({"here": {"scheduler": "direct", "cpus": 1}})
        service.start()
        array = service.ada("submit", "--hold", "--array", "1-3", "--", "true")
        own = service.bob("submit", "--hold", "--", "true")

        def search(person, query=""):
            found = json.loads(person.call("GET", f"/v1/search?{query}"))
            return found["totals"], [row["id"] for row in found["rows"]]

        assert search(service.ops) == ({"held": 4}, [own, array])
        assert search(service.bob) == search(service.bob, "text=true") == ({"held": 1}, [own])
        assert search(service.bob, f"text={array}") == ({"held": 1}, [])
        assert "you have no job" in service.bob.call("GET", f"/v1/search?array={array}")
