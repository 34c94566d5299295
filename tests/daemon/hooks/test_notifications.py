"""`--notify` and `[hooks] notify`, through the real Apprise."""

import pytest

from broker.config.settings import parse_settings
from broker.model.errors import InvalidError
from tests.cli.driver import until
from tests.daemon.hooks.receiver import TOKEN, receiving
from tests.system.harness import local_site, running


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


def test_a_sweep_is_told_of_once_and_its_url_shows_nowhere(tmp_path, receiver):
    hooks = {"on_end": ["sh", "-c", '{ cat; env; } >>"$0/calls"', str(tmp_path)]}
    with running(tmp_path, {"here": local_site(tmp_path)}, hooks=hooks) as broker:
        (broker.home / "urls").write_text(f"# mine\r\n{receiver.url}\r\n")
        options = ("--notify", f"@{broker.home}/urls", "--label", "code={code}", "--grid", "code=0,3,4")
        job = broker.submit(*options, "--", "sh", "-c", "env; grep -rs json: ..; exit {code}")
        (message,) = receiver.messages(1)
        assert (message["title"], message["type"]) == ("Job 1 (sh): 1 done, 2 failed", "failure")
        assert "broker retry --failed 1" in message["message"]
        assert broker.client.job(f"{job}.2").name == "sh code=3"
        calls = tmp_path / "calls"
        until(lambda: calls.exists() and calls.read_text().count("BROKER_SEQ=") == 3)
        assert '"labels":{"code":"4"}' in calls.read_text()
        views = [broker("show", id, "--secrets", "--json").stdout for id in (job, f"{job}.1")]
        views.append(repr(broker.client.job(job)))
        assert all("json://***" in view for view in views)
        logs = [path.read_text() for path in broker.directory.glob("broker-*")]
        assert logs and TOKEN not in "".join([*views, *logs, calls.read_text(), broker.log])
        assert len(receiver.received) == 1


@pytest.mark.slow
def test_a_refused_message_outlives_a_crash_and_a_sent_one_is_not_repeated(tmp_path, receiver):
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        receiver.status = 503
        job = broker.job("false", notify=(receiver.url,))
        (note,) = until(lambda: broker.client.job(job).notes)
        assert note.startswith("json://*** is not notified: the server answered with HTTP status 503")
        broker.kill()
        receiver.status = 200
        until(lambda: not broker.client.job(job).notes)
        broker("stop")
        broker.job("true", notify=(receiver.url,))
        receiver.messages(2)
        broker("retry", job)
        titles = [message["title"] for message in receiver.messages(3)]
        assert titles == ["Job 1 (false): failed", "Job 2 (true): done", "Job 1 (false): failed"]
        assert "HTTP status 503" in broker.log and TOKEN not in broker.log


@pytest.mark.slow
def test_the_configs_url_hears_of_every_submission(tmp_path, receiver):
    sites = {"here": local_site(tmp_path)}
    with running(tmp_path, sites, hooks={"notify": receiver.url}) as broker:
        broker("cancel", broker.submit("--hold", "--array", "1-500", "--", "true"))
        (message,) = receiver.messages(1)
        assert (message["title"], message["type"]) == ("Job 1 (true): 500 cancelled", "warning")
        broker.configure(sites, hooks={"notify": f"nosuch://{TOKEN}"})
        said = broker.refusal("reload")
        assert "[hooks] notify: URL 1" in said and TOKEN not in said


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", ["--notify nosuch://{}", "--notify {}", "--notify @json://{}", "--notfy=json://{}", "json://{}"]
)
def test_a_mistyped_url_is_refused_without_being_quoted(here, words):
    assert TOKEN not in here("submit", *words.format(TOKEN).split(), "--", "true", status=2).stderr


@pytest.mark.parametrize(
    "text", ['[hooks]\nnotify = "{}"', 'hooks = "json://{}"', '[hooks]\nnotify = [["{}"]]']
)
def test_a_config_error_does_not_quote_the_url(text):
    with pytest.raises(InvalidError, match="hooks") as refusal:
        parse_settings(text.format(TOKEN), "/broker.toml")
    assert TOKEN not in str(refusal.value)
