import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker.config.editing import add_site, remove_site
from broker.config.settings import load_settings
from broker.model.errors import InvalidError, NotFoundError, UnavailableError

ALPHA = '[sites.alpha]\nhost = "a"  # the old one\n\n[sites.alpha.queues.gpu]\nqos = "x"\n\n'
BETA = '# The account ends in May.\n[sites.beta]\nhost = "b"\n\n'
METRICS = "# For the dashboard.\n[metrics]\nlisten = 9464\n"
TEXT = "# My clusters.\n\n" + ALPHA + BETA + METRICS


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "broker.toml"
    path.write_text(TEXT)
    return path


def names(path):
    return list(load_settings(str(path)).sites)


def test_the_first_site_makes_the_file(tmp_path):
    path = tmp_path / "new/broker.toml"
    add_site(str(path), "alpha", {"host": "a", "port": 2222, "user": None})
    assert path.read_text() == '[sites.alpha]\nhost = "a"\nport = 2222\n'
    assert names(path) == ["alpha"]


def test_adding_leaves_the_rest_as_it_was(path):
    values = {"host": ("c1", "c2"), "prelude": 'a "b"\n\\c', "software": {"x y": "z"}}
    add_site(str(path), "gamma", values)
    site = load_settings(str(path)).sites["gamma"]
    assert {key: getattr(site, key) for key in values} == values
    assert path.read_text().startswith(TEXT)


def test_adding_to_an_inline_table_of_sites(path):
    path.write_text('sites = { alpha = { host = "a" } }')
    with pytest.raises(InvalidError, match="by hand"):
        add_site(str(path), "beta", {"host": "b"})


@pytest.mark.parametrize(
    ("name", "left"),
    [("alpha", "# My clusters.\n\n" + BETA + METRICS), ("beta", "# My clusters.\n\n" + ALPHA + METRICS)],
)
def test_removing_keeps_the_comments_of_others(path, name, left):
    remove_site(str(path), name)
    assert path.read_text() == left


def test_removing_the_last_site_leaves_this_machine(path):
    remove_site(str(path), "alpha")
    remove_site(str(path), "beta")
    assert names(path) == ["local"]


def test_removing_a_site_written_with_dotted_keys(path):
    path.write_text('[sites]\nalpha.host = "a"\nalpha.port = 1\nbeta = { host = "b" }\n')
    remove_site(str(path), "alpha")
    assert names(path) == ["beta"]


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [("alpha", {"host": "x"}, "already"), ("a.b", {}, "cannot name"), ("c", {"hots": "x"}, "did you mean")],
)
def test_a_refused_site_changes_nothing(path, name, values, message):
    with pytest.raises(InvalidError, match=message):
        add_site(str(path), name, values)
    assert path.read_text() == TEXT


def test_removing_an_unknown_site(path):
    with pytest.raises(NotFoundError, match="did you mean 'alpha'"):
        remove_site(str(path), "alhpa")


def test_a_full_disk_changes_nothing(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UnavailableError, match="No space left"):
        add_site(str(path), "gamma", {})
    assert (path.read_text(), os.listdir(path.parent)) == (TEXT, ["broker.toml"])


def test_links_and_permissions_stay(path):
    link = path.with_name("link.toml")
    link.symlink_to(path)
    path.chmod(0o640)
    add_site(str(link), "gamma", {})
    assert (link.is_symlink(), path.stat().st_mode & 0o777, names(path)[-1]) == (True, 0o640, "gamma")


def test_no_concurrent_edit_is_lost(path):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: add_site(str(path), f"s{n}", {}), range(8)))
    assert len(names(path)) == 10
