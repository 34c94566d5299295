"""Resolves a host's ssh_config with `ssh -G`, because asyncssh reads `Match` and tokens differently."""

import asyncio
import contextlib
import hashlib
import os
import pwd
import re
import shlex
import shutil
import signal
import socket
import tempfile
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import asyncssh

from broker.remote.transports.base import LoginError, output_tail

Dump = dict[str, list[str]]  # the lines of `ssh -G`, by keyword

_DEFAULT_KEYS = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"]
_JUMP = re.compile(r"(?:ssh://)?(?:(.*)@)?(?:\[(.*)\]|(.*?))(?::(\d+))?")
# asyncssh acts on these by itself. It is given only those that differ from OpenSSH's defaults.
_PASSED_ON = (
    *("addressfamily", "bindaddress", "connecttimeout", "proxycommand", "rekeylimit", "tcpkeepalive"),
    *("casignaturealgorithms", "ciphers", "hostkeyalgorithms", "kexalgorithms", "macs"),
    *("pubkeyacceptedalgorithms", "preferredauthentications", "pubkeyauthentication", "forwardagent"),
    *("passwordauthentication", "kbdinteractiveauthentication", "pkcs11provider", "hostkeyalias"),
    *("gssapiauthentication", "gssapidelegatecredentials", "gssapikeyexchange", "sendenv", "setenv"),
)

_defaults: Dump = {}


class Jump(NamedTuple):
    host: str
    port: int | None
    user: str | None


class Target(NamedTuple):
    hostname: str
    port: int
    user: str
    host_key_alias: str | None
    jumps: list[Jump]
    keys: list[str]
    certificates: list[str]
    only_these_keys: bool
    agent: str | None
    known_hosts: list[str]
    global_known_hosts: list[str]
    names_ciphers: bool
    other_settings: str | None  # an ssh_config without conditions; None where there is no `ssh`


async def resolve(host: str, port: int | None, user: str | None, file: str | None) -> Target:
    if not await asyncio.to_thread(shutil.which, "ssh"):
        return await asyncio.to_thread(_resolve_without_ssh, host, port, user, file)
    if not _defaults:
        _defaults.update(await _dump("-F", os.devnull, "--", "default"))
    file = file or await asyncio.to_thread(_file_under_home)
    given = [str(word) for pair in (("-F", file), ("-p", port), ("-l", user)) if pair[1] for word in pair]
    return await asyncio.to_thread(_target, host, await _dump(*given, "--", host))


@contextlib.asynccontextmanager
async def config_for_asyncssh(target: Target, file: str | None) -> AsyncIterator[Any]:
    """Yield the `config` argument for asyncssh, which reads settings only from a path."""
    if target.other_settings is None:
        yield [file] if file else ()
        return
    with await asyncio.to_thread(tempfile.TemporaryFile) as settings:
        await asyncio.to_thread(os.write, settings.fileno(), os.fsencode(f"{target.other_settings}\n"))
        yield [f"/proc/self/fd/{settings.fileno()}"]


def _file_under_home() -> str | None:
    """Name the ssh_config under $HOME, unless ssh finds that one by itself."""
    if _own_directory() == _directory_of_ssh():
        return None
    return own if os.path.exists(own := f"{_own_directory()}config") else os.devnull


def _own_directory() -> str:
    return os.path.expanduser("~/.ssh/")


def _directory_of_ssh() -> str:
    """ssh finds its directory in the password database, while the rest of broker uses $HOME."""
    with contextlib.suppress(KeyError):
        return os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".ssh/")
    return _own_directory()


async def _dump(*arguments: str) -> Dump:
    process = await asyncio.create_subprocess_exec(
        "ssh", "-G", "-T", *arguments, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    try:
        output, errors = await process.communicate()
    finally:
        if process.returncode is None:  # The command of a `Match exec` may hang.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        raise LoginError(f"cannot use ssh_config: {output_tail(errors)}; correct it")
    return parse_dump(output)


def parse_dump(output: bytes) -> Dump:
    dump: Dump = {}
    for line in os.fsdecode(output).splitlines():
        keyword, _, value = line.partition(" ")
        dump.setdefault(keyword, []).append(value)
    return dump


def _target(host: str, dump: Dump) -> Target:
    def one(keyword: str) -> str:
        return dump.get(keyword, [""])[0]

    def files(keyword: str) -> list[str]:
        """`ssh -G` prints these paths on one line, without quotes."""
        return re.split(r" (?=[/~])", one(keyword))

    def paths(texts: list[str]) -> list[str]:
        return [os.path.expanduser(_expand(text, tokens)) for text in texts if text != "none"]

    tokens = _tokens(host, dump)
    changed = {keyword: values for keyword, values in dump.items() if values != _defaults.get(keyword)}
    ours, theirs = _own_directory(), _directory_of_ssh()
    listed = files("userknownhostsfile")
    own_files = [ours + path.removeprefix(theirs) if path.startswith(theirs) else path for path in listed]
    settings = [_setting(keyword, changed[keyword]) for keyword in _PASSED_ON if keyword in changed]
    return Target(
        hostname=one("hostname"),
        port=int(one("port")),
        user=one("user"),
        host_key_alias=one("hostkeyalias") or None,
        jumps=_jumps(_expand(one("proxyjump"), tokens)),
        keys=paths(changed.get("identityfile", _DEFAULT_KEYS)),
        certificates=paths(dump.get("certificatefile", [])),
        only_these_keys=one("identitiesonly") == "yes",
        agent=_agent(one("identityagent") or "SSH_AUTH_SOCK"),
        known_hosts=[os.devnull] if own_files == ["none"] else own_files,
        global_known_hosts=list(map(os.path.expanduser, files("globalknownhostsfile"))),
        names_ciphers="ciphers" in changed,
        other_settings="\n".join([f"hostname {one('hostname').replace('%', '%%')}", *settings]),
    )


def _setting(keyword: str, values: list[str]) -> str:
    if keyword == "sendenv":  # Distributions send the locale, which would translate the site's replies.
        values = [name for name in values if not name.startswith(("LANG", "LC_"))]
    if keyword == "hostkeyalgorithms" and values[0].startswith(usual := f"{_defaults[keyword][0]},"):
        values = [f"+{values[0].removeprefix(usual)}"]  # The key types in known_hosts still come first.
    text = values[0] if keyword in ("proxycommand", "rekeylimit") else shlex.join(values)
    return f"{keyword} {text}" if text else ""


def _tokens(host: str, dump: Dump) -> dict[str, str]:
    """Return the values listed under TOKENS in ssh_config(5)."""
    local, (name,), (port,), (user,) = socket.gethostname(), dump["hostname"], dump["port"], dump["user"]
    jump = dump.get("proxyjump", [""])[0]
    return {
        "%": "%",
        "h": name,
        "n": host,
        "p": port,
        "r": user,
        "j": jump,
        "l": local,
        "L": local.partition(".")[0],
        "i": str(os.getuid()),
        "u": _defaults["user"][0],
        "C": hashlib.sha1(os.fsencode(local + name + port + user), usedforsecurity=False).hexdigest(),
        "d": os.path.expanduser("~"),
        "k": dump.get("hostkeyalias", [host])[0],
    }


def _expand(text: str, tokens: dict[str, str]) -> str:
    def value(found: re.Match[str]) -> str:
        if (known := tokens.get(found[1]) if found[1] else os.environ.get(found[2])) is None:
            raise LoginError(f"cannot use ssh_config: {found[0]} in {text} has no value here; correct it")
        return known

    return re.sub(r"%(.)|\$\{(\w+)\}", value, text)


def _jumps(text: str) -> list[Jump]:
    found = (_JUMP.fullmatch(each) for each in text.split(",") if each not in ("", "none"))
    return [Jump(each[2] or each[3], int(each[4]) if each[4] else None, each[1]) for each in found if each]


def _agent(setting: str | None) -> str | None:
    if setting == "SSH_AUTH_SOCK" or (setting and setting.startswith("$")):
        return os.environ.get(setting.removeprefix("$")) or None
    return os.path.expanduser(setting) if setting and setting != "none" else None


def _resolve_without_ssh(host: str, port: int | None, user: str | None, file: str | None) -> Target:
    try:
        options = asyncssh.SSHClientConnectionOptions(
            host=host, port=port or (), username=user or (), config=[file] if file else (), client_keys=None
        )
    except (OSError, ValueError) as error:
        raise LoginError(f"cannot use ssh_config: {error}; correct it, or install OpenSSH's `ssh`") from None
    config: Any = options.config

    def paths(keyword: str, *default: str) -> list[str]:
        return list(map(os.path.expanduser, config.get(keyword) or default))

    return Target(
        hostname=options.host,
        port=options.port,
        user=options.username,
        host_key_alias=options.host_key_alias,
        jumps=_jumps(options.tunnel) if isinstance(options.tunnel, str) else [],
        keys=paths("IdentityFile", *_DEFAULT_KEYS),
        certificates=paths("CertificateFile"),
        only_these_keys=bool(config.get("IdentitiesOnly")),
        agent=_agent(config.get("IdentityAgent", "SSH_AUTH_SOCK")),
        known_hosts=paths("UserKnownHostsFile", "~/.ssh/known_hosts"),
        global_known_hosts=paths("GlobalKnownHostsFile", "/etc/ssh/ssh_known_hosts"),
        names_ciphers=bool(config.get("Ciphers")),
        other_settings=None,
    )
