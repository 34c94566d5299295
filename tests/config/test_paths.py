import socket

import pytest

from broker.config.paths import SocketAddress, locate


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("BROKER_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", "/home/me")


def test_broker_home_holds_everything(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROKER_HOME", "b")
    names = {"config": "broker.toml", "state": "state", "socket": "broker.sock", "log": "broker.log"}
    assert vars(locate()) == {key: f"{tmp_path}/b/{name}" for key, name in names.items()}


def test_xdg_directories_count_only_when_absolute(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", "relative")
    monkeypatch.setenv("XDG_STATE_HOME", "/data")
    assert (locate().config, locate().state) == ("/home/me/.config/broker/broker.toml", "/data/broker/state")


def test_cron_and_a_terminal_find_the_same_socket(monkeypatch):
    from_cron = locate().socket
    monkeypatch.setenv("XDG_RUNTIME_DIR", "/run/user/1000")
    assert locate().socket == from_cron == "/home/me/.local/state/broker/broker.sock"


def test_a_socket_in_a_deep_directory(tmp_path):
    path = tmp_path / ("deep" * 50) / "broker.sock"
    path.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        with SocketAddress(str(path)) as address:
            server.bind(address)
        server.listen()
        with SocketAddress(str(path)) as address:
            client.connect(address)
        assert path.is_socket()
