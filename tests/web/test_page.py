"""What the page shows of a day's jobs, in a real browser and over a real daemon."""

from collections import Counter
from urllib.parse import parse_qs, urlsplit

import pytest
from selenium.webdriver import ActionChains, Keys

from broker.model.spec import JobSpec
from tests.cli.driver import gated, until
from tests.sshd.server import free_port
from tests.system.harness import local_site, running
from tests.web.browser import click, dress, page, shows, texts

pytestmark = [pytest.mark.slow, pytest.mark.lab]

MARKUP = "<img src=x onerror=document.title=1>"
LONG_NAME = "train_with_a_very_long_name_lr=0.001_seed=12_batch=256_warmup=500_dropout=0.1_final"
ONE_FAILS = f'[ {{index}} != 217 ] || {{ echo reading >&2; echo "{MARKUP} is bad" >&2; exit 3; }}'
HELD = 300
ARRAY, RUNNING, SUSPENDED, WAITING, CANCELLED = map(str, range(HELD + 1, HELD + 6))
IDS = "summary .id"


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """Hundreds of held jobs come first, and then one submission for each of the ids above."""
    directory = tmp_path_factory.mktemp("web")
    sites = {
        "here": local_site(directory, cpus=4),
        "annex": local_site(directory / "annex", cpus=1),
        "gone": {"host": "127.0.0.1", "port": free_port(), "scheduler": "slurm"},
    }
    with running(directory, sites) as broker, page(broker) as address:
        held = {"command": ("true",), "directory": str(broker.directory), "hold": True}
        broker.client.submit_all(
            JobSpec(name=f"step-{number}", labels={"half": str(number % 2)}, **held)
            for number in range(1, HELD + 1)
        )
        array = ("--name", "align-{index}", "--array", "1-400", "--site", "here")
        broker.client.wait(broker.submit(*array, "--", "sh", "-c", ONE_FAILS))
        wait = gated(directory / "gate")
        broker.reach(broker.submit("--name", MARKUP, "--site", "here", "--cpus", "3", "--", *wait), "running")
        broker.reach(broker.submit("--site", "annex", "--", *wait), "running")
        broker("suspend", SUSPENDED)
        broker.reach(SUSPENDED, "suspended")
        broker.submit("--name", LONG_NAME, "--site", "here", "--cpus", "2", "--", "true")
        broker("cancel", broker.submit("--hold", "--array", "1-7", "--", "true"))
        yield broker, address


def chosen(browser):
    return {name: value for name, [value] in parse_qs(urlsplit(browser.current_url).query).items()}


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def test_the_one_failure_of_a_large_array_is_shown_with_its_reason_its_log_and_its_remedy(scene, browser):
    browser.get(scene[1])
    shows(browser, "#failures .failure", "it exited with code 3")
    assert texts(browser, "#failures pre") == [f"reading\n{MARKUP} is bad"]
    assert texts(browser, "#failures .command") == [f"broker retry {ARRAY}.217"]
    assert texts(browser, f"[data-key='{ARRAY}'] .progress") == ["399 of 400 done, 1 failed"]

    click(browser, "#failures a")
    shows(browser, "summary .name", ["align-217"])
    shows(browser, ".detail pre", "is bad")
    assert f"broker logs --stderr {ARRAY}.217" in texts(browser, ".detail .command")


def test_an_arrays_jobs_are_listed_by_the_page_and_by_state(scene, browser):
    browser.get(f"{scene[1]}?open={ARRAY}")
    shows(browser, ".detail h3", ["What 400 jobs used"])
    assert {"Run time", "CPU time"} <= set(texts(browser, ".use dt"))
    click(browser, ".detail .chip")
    shows(browser, IDS, [f"{ARRAY}.{index}" for index in range(1, 51)])
    click(browser, "#pages [data-key='Next']")
    shows(browser, IDS, [f"{ARRAY}.{index}" for index in range(51, 101)])
    click(browser, "#array .failed")
    shows(browser, IDS, [f"{ARRAY}.217"])


def test_the_totals_are_those_of_ps_in_every_state(scene, browser):
    broker, address = scene
    listed = Counter(job["state"] for job in broker.json("ps", "--all"))
    assert {"cancelled", "suspended", "held"} <= listed.keys()
    browser.get(address)
    totals = until(lambda: texts(browser, "#totals a"))
    assert sorted(totals) == sorted(f"{count} {state}" for state, count in listed.items())
    click(browser, "#totals .suspended")
    shows(browser, IDS, [SUSPENDED])


@pytest.mark.parametrize("width", [1280, 375])
def test_a_waiting_job_shows_all_that_why_says_and_nothing_is_cut(scene, browser, width):
    broker, address = scene
    why = broker.client.why(WAITING)
    assert why.advice
    assert len(why.verdicts) == 3
    dress(browser, width=width)
    browser.get(address)
    click(browser, f"[data-key='{WAITING}'] summary")
    shows(browser, ".advice li", why.advice)
    assert texts(browser, ".verdicts .dot") == [each.fit for each in why.verdicts]
    [shown] = texts(browser, "details[open]")
    for said in (LONG_NAME, why.reason, why.policy, "next in line", *(each.reason for each in why.verdicts)):
        assert said in shown

    cut = """return [...document.querySelectorAll("html, details[open] :is(b, p, li)")]
        .filter(each => each.scrollWidth > each.clientWidth + 1
            || each.getBoundingClientRect().right > innerWidth
            || (each.tagName != "HTML" && each.scrollHeight > each.clientHeight + 1))
        .map(each => each.outerHTML.slice(0, 200))"""
    assert browser.execute_script(cut) == []
    assert min(each.size["width"] for each in browser.find_elements("css selector", ".verdicts p")) > 250


def test_a_site_that_is_down_shows_the_cause_and_a_command_to_copy(scene, browser):
    broker, address = scene
    browser.get(address)
    shows(browser, ".site.down .notice", "Connection refused")
    assert texts(browser, ".site.down .notice") == [broker.site("gone").reason.replace("`", "")]
    assert "`broker site check gone`" in " ".join(broker("sites").stdout.split())

    click(browser, ".site.down .command")
    shows(browser, ".copied", ["broker site check gone"])
    click(browser, "[name='text']")
    ActionChains(browser).key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
    assert browser.find_element("name", "text").get_property("value") == "broker site check gone"


@pytest.mark.parametrize(
    ("field", "typed", "found"),
    [
        ("text", "ep-123", ["123"]),
        ("text", "step-12 label:half=0", ["128", "126", "124", "122", "120", "12"]),
        ("text", "train lr=0.001", [WAITING]),
        ("text", RUNNING, [RUNNING]),
        ("text", f"{ARRAY}.45", [f"{ARRAY}.45"]),
        ("text", "align-399", [f"{ARRAY}.399"]),
        ("site", "annex", [SUSPENDED]),
        ("state", "cancelled", [CANCELLED]),
    ],
)
def test_a_search_is_kept_in_the_address_and_outlasts_a_reload(scene, browser, field, typed, found):
    browser.get(scene[1])
    shows(browser, IDS, CANCELLED)
    browser.find_element("name", field).send_keys(typed)
    shows(browser, IDS, found)
    until(lambda: chosen(browser) == {field: typed})
    browser.refresh()
    shows(browser, IDS, found)
    assert browser.find_element("name", field).get_property("value") == typed


def test_older_jobs_are_a_page_away_and_the_back_button_returns(scene, browser):
    newest = [WAITING, SUSPENDED, RUNNING, *map(str, range(HELD, HELD - 47, -1))]
    browser.get(f"{scene[1]}?state=unfinished")
    shows(browser, IDS, newest)
    click(browser, "#pages [data-key='Older']")
    shows(browser, IDS, list(map(str, range(HELD - 47, HELD - 97, -1))))
    browser.back()
    shows(browser, IDS, newest)


def test_the_keyboard_finds_and_opens_a_job_and_keeps_its_place_across_a_refresh(scene, browser):
    browser.get(scene[1])
    shows(browser, IDS, CANCELLED)
    press(browser, "/", "long_name")
    shows(browser, IDS, [WAITING])
    press(browser, Keys.TAB * 4, Keys.ENTER)
    shows(browser, ".advice li", "--cpus 1")
    press(browser, Keys.TAB)
    drawn = texts(browser, "#updated")
    until(lambda: texts(browser, "#updated") != drawn)
    assert texts(browser, ":focus") == [f"broker cancel {WAITING}"]


def test_users_text_stays_text_and_nothing_comes_from_elsewhere(scene, browser):
    browser.get(f"{scene[1]}?open={RUNNING}")
    shows(browser, "#failures pre", MARKUP)
    assert texts(browser, "details[open] .name") == [MARKUP]
    assert (texts(browser, "img"), browser.title) == ([], "broker")
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    assert loaded
    assert all(each.startswith(scene[1]) for each in loaded)


def test_the_page_follows_the_systems_theme(scene, browser):
    def background(scheme):
        dress(browser, scheme)
        return browser.execute_script("return getComputedStyle(document.body).backgroundColor")

    browser.get(scene[1])
    assert background("light") != background("dark")
