from pathlib import Path

import pytest

from broker.config.settings import load_settings, parse_site
from broker.model.errors import InvalidError
from broker.model.sites import SiteSettings
from broker.model.units import GIB

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "config/broker.toml"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "broker.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(str(path))

    return load


def test_the_example_config_is_read(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    settings = load_settings(str(EXAMPLE))
    assert settings.sites["alpha"] == SiteSettings(name="alpha", host=("login.alpha.example.org",))
    beta = settings.sites["beta"]
    assert (len(beta.host), beta.key, beta.poll) == (2, "/home/me/.ssh/id_ed25519", 120)
    assert (beta.for_queue("gpu").account, beta.for_queue("debug").enabled) == ("proj42-gpu", False)
    assert settings.sites["local"] == SiteSettings(name="local", scheduler="direct", cpus=4, memory=8 * GIB)
    assert settings.metrics_listen == ("127.0.0.1", 9464)
    assert settings.categories == {"big": "--cpus 16 --mem 64G"}
    assert settings.hook == ("/home/me/bin/job-ended",)


@pytest.mark.parametrize(
    "key", [key for key in SiteSettings.__struct_fields__ if key not in ("name", "members")]
)
def test_every_setting_is_read_and_documented(key):
    with pytest.raises(InvalidError, match=f"^{key}: expected"):
        parse_site("a", {key: None}, "/")
    assert f"`{key}`" in (ROOT / "docs/configuration.md").read_text()


def test_without_sites_there_is_this_machine(load, tmp_path):
    local = {"local": SiteSettings(name="local", scheduler="direct")}
    assert load_settings(str(tmp_path / "none")).sites == load("").sites == load("[sites]").sites == local


def test_a_file_saved_on_windows(load):
    text = EXAMPLE.read_text() + '[sites.delta]\nprelude = """\none\ntwo"""\n'
    assert load("\ufeff" + text.replace("\n", "\r\n")) == load(text)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("poll = 0.5", 0.5),
        ("poll = '1m30s'", 90),
        ("grace = 0", 0),
        ("scheduler = 'Slurm'", "slurm"),
        ("memory_unit = 'mb'", "MB"),
        ("""submit_args = '-C "a b" --x=$y'""", ("-C", "a b", "--x=$y")),
        ("submit_args = ['-C', 'a b']", ("-C", "a b")),
        ("prelude = ['one', 'two']", "one\ntwo"),
        ("shared_paths = '/project/'", ("/project",)),
        ("host = '::1'", ("::1",)),
        ("spool = '~/spool'", "~/spool"),
    ],
)
def test_spellings(load, line, expected):
    assert getattr(load(f"[sites.a]\n{line}").sites["a"], line.split()[0]) == expected


@pytest.mark.parametrize(
    ("typed", "expected"), [("9464", "127.0.0.1"), ("':9464'", "127.0.0.1"), ("'[::1]:9464'", "::1")]
)
def test_listen_addresses(load, typed, expected):
    assert load(f"metrics.listen = {typed}").metrics_listen == (expected, 9464)


def test_relative_paths_start_at_the_file(load, tmp_path):
    settings = load("[sites.a]\nhost = 'h'\nkey = 'keys/a'\n[hooks]\non_end = './tell me/too'")
    assert settings.sites["a"].key == f"{tmp_path}/keys/a"
    assert settings.hook == (f"{tmp_path}/tell", "me/too")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hots = 'h'", "sites.b.hots: unknown key; did you mean 'host'?"),
        ("HOST = 'h'", "did you mean 'host'?"),
        ("zzz = 1", "choose from host, port"),
        ("[site.c]", "site: unknown key; did you mean 'sites'?"),
        ("[sites.'c d']", "cannot name a site"),
        ("queues.gpu.acount = 'x'", "sites.b.queues.gpu.acount: unknown key; did you mean 'account'?"),
        ("scheduler = 'slrum'", "did you mean 'slurm'?"),
        ("port = '22'", "sites.b.port: expected a whole number from 1 to 65535"),
        ("max_queued = true", "expected a whole number"),
        ("account = 1234", "expected text in quotes"),
        ("user = 'me'", "a site without `host` is this machine"),
        ("host = 'me@h'", "`user` and `port` are keys of their own"),
        ("host = '-oX=y'", "not a host name"),
        ("host = []", "it is empty"),
        ("host = [\n'a',\n2,\n]", "expected text"),
        ("poll = '60'", "write it with units"),
        ("poll = nan", "between zero and a year"),
        ("timeout = 0", "above zero"),
        ("memory = 4096", "with its unit"),
        ('submit_args = "-C \'a"', "no closing quotation"),
        ("shared_paths = ['data']", "starts with /"),
        ("software = 'x'", "expected a table"),
        ("attributes = { a = [1] }", "sites.b.attributes.a: expected text, a number"),
        ('prelude = "\\u0000"', "NUL"),
        ("prelude = 'module\N{NO-BREAK SPACE}load'", "no-break space"),
    ],
)
def test_a_fault_is_named_with_its_line(load, tmp_path, line, message):
    before = "[sites.a]\nhost = 'h'\nport = 22\nprelude = '''\nhots = 1\n'''\n\n[sites.b]\n# port\n"
    with pytest.raises(InvalidError) as raised:
        load(f"{before}{line}\n\n[metrics]\n")
    assert str(raised.value).startswith(f"{tmp_path}/broker.toml:10: ")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[sites.a]\npoll = 60s", "line 2.*needs straight quotes"),
        ("[sites]\nhost = 'h'", r":2: .*such as \[sites.alpha\]"),
        ("[[sites]]\nhost = 'h'", ":1: sites: expected a table"),
        ("hooks.on_end = 'a | b'", ":1: .*no shell reads"),
        ("[metrics]\nlisten = 'localhost'", ":2: .*an address such as"),
        ("[sites.a]".encode("utf-16"), "save it as UTF-8"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * 2_000_000, "larger than the limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused(load, content, message):
    with pytest.raises(InvalidError, match=message):
        load(content)
