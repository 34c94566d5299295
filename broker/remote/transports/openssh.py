"""The transport by the system's `ssh`. It uses the user's control master if one is open, or starts one."""

import asyncio
import contextlib
import hashlib
import os
import shlex
import signal
import socket
import sys
import tempfile
from asyncio.subprocess import DEVNULL
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from broker.config.paths import SocketAddress
from broker.model.sites import SiteSettings
from broker.remote.transports import askpass
from broker.remote.transports.base import (
    KEEPALIVES_MISSED,
    START_SH,
    Channel,
    LoginError,
    Prompter,
    keepalive_interval,
    output_tail,
)
from broker.remote.transports.kerberos import TicketWatch
from broker.remote.transports.local import ProcessChannel
from broker.remote.transports.login_files import LoginFiles, known_hosts_entry
from broker.remote.transports.ssh_config import Dump, parse_dump
from broker.tasks import task_group

_MASTER_OPTIONS = (
    "ControlMaster=yes",
    "ControlPersist=600",  # After the daemon is killed, the next one has this long to adopt the master.
    "StrictHostKeyChecking=yes",
    "NoHostAuthenticationForLocalhost=no",
    "NumberOfPasswordPrompts=1",
    "ClearAllForwardings=yes",
    "Compression=no",
    "RemoteCommand=none",
    "LogLevel=ERROR",
    f"ServerAliveCountMax={KEEPALIVES_MISSED}",
)
_REFUSALS = ("Permission denied (", "authentication failures")
_EXIT_WAIT_S = 5


class OpensshConnection:
    """`ssh` runs in a private directory, where our sockets have names that are short enough to bind."""

    def __init__(
        self, site: SiteSettings, login_files: LoginFiles, prompter: Prompter | None, state_dir: str
    ) -> None:
        self._site = site
        self._login_files = login_files
        self._prompter = prompter
        self._directory = Path(state_dir, "ssh").absolute()
        self._host = ""
        self._control = ""
        self._owns_master = False
        self._ticket: TicketWatch | None = None
        self._master: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def connect(self, host: str) -> None:
        self._host = host
        await asyncio.to_thread(self._directory.mkdir, mode=0o700, parents=True, exist_ok=True)
        config = await self._resolve()
        known_hosts, users_masters = await asyncio.to_thread(self._watch_files, config)
        for theirs in users_masters:
            if await self._attach(theirs):
                return
        identity = repr((self._site.name, sorted(config.items())))
        ours = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._owns_master = True
        if not await self._attach(ours):
            await asyncio.to_thread((self._directory / ours).unlink, missing_ok=True)
            if config["gssapiauthentication"] == ["yes"]:
                self._ticket = await asyncio.to_thread(TicketWatch)
            complaint = await self._start_master(ours)
            if not await self._attach(ours):
                raise await self._explain(complaint, config, known_hosts[0])

    async def open(self) -> Channel:
        return await ProcessChannel.start(*self._client("-T"), START_SH, cwd=str(self._directory))

    async def wait_lost(self) -> str:
        assert self._master
        with contextlib.suppress(OSError):
            await self._master[0].read()
        return "the control master has ended"

    async def close(self) -> None:
        if not self._master:
            return
        self._master[1].close()
        if self._owns_master:
            with contextlib.suppress(OSError, LoginError):
                await asyncio.wait_for(self._ssh(self._client("-O", "exit")), _EXIT_WAIT_S)

    def _client(self, *options: str) -> list[str]:
        """If the master refuses a session, ssh would log in afresh. The ProxyCommand makes that fail."""
        control = self._control.replace("%", "%%")
        return ["ssh", "-F", os.devnull, "-S", control, "-oProxyCommand=false", *options, "--", self._host]

    def _command(self, *options: str) -> list[str]:
        site = self._site
        command = ["ssh", *options]
        for flag, value in (("-F", site.ssh_config), ("-p", site.port), ("-l", site.user)):
            if value:
                command += [flag, str(value)]
        if site.key:
            command += [f"-oIdentityFile={_quoted(site.key)}", "-oIdentitiesOnly=yes"]
        if site.known_hosts:
            command.append(f"-oUserKnownHostsFile={_quoted(site.known_hosts)}")
        return [*command, "--", self._host]

    async def _resolve(self) -> Dump:
        status, output = await self._ssh(self._command("-G"))
        if status:
            raise LoginError(f"ssh cannot use its configuration: {output_tail(output)}")
        config = defaultdict(list, parse_dump(output))
        if self._site.key:
            config["identityfile"].append(self._site.key)  # -G prints this path with its escapes.
        return config

    def _watch_files(self, config: Dump) -> tuple[list[str], list[str]]:
        """Return the known_hosts files, and the paths at which the user's own master may listen."""
        self._login_files.use(_paths(config["identityfile"]), _paths(config["certificatefile"]))
        known_hosts = [self._site.known_hosts] if self._site.known_hosts else []
        known_hosts = known_hosts or _paths(" ".join(config["userknownhostsfile"]).split())
        self._login_files.host_key_files.add(known_hosts)
        self._login_files.identity_files.add(masters := _paths(config["controlpath"]))
        return known_hosts, masters

    async def _attach(self, control: str) -> bool:
        """Hold a connection to the master, which keeps it from idling out and shows when it ends."""
        line = socket.socket(socket.AF_UNIX)
        try:
            await asyncio.to_thread(_with_address, line.connect, self._directory / control)
            self._master = await asyncio.open_unix_connection(sock=line)
        except OSError:
            line.close()
            return False
        self._control = control
        return True

    async def _start_master(self, control: str) -> bytes:
        options = [*_MASTER_OPTIONS, f"ServerAliveInterval={keepalive_interval(self._site)}"]
        options.append(f"BatchMode={'no' if self._prompter else 'yes'}")
        command = self._command("-f", "-N", "-S", control, *(f"-o{option}" for option in options))
        async with self._answering(control) as environment:
            return (await self._ssh(command, environment))[1]

    @contextlib.asynccontextmanager
    async def _answering(self, name: str) -> AsyncIterator[dict[str, str]]:
        """Relay prompts, even with nobody to ask, since BatchMode does not reach a jump host's `ssh`."""
        program, address = self._directory / f"{name}.askpass", self._directory / f"{name}.prompts"
        relay = shlex.join([sys.executable, "-I", askpass.__file__, address.name])
        environment = {"SSH_ASKPASS": str(program), "SSH_ASKPASS_REQUIRE": "force"}

        def install() -> None:
            program.write_text(f'#!/bin/sh\nexec {relay} "$@"\n')
            program.chmod(0o700)
            address.unlink(missing_ok=True)
            _with_address(listener.bind, address)

        with socket.socket(socket.AF_UNIX) as listener:
            await asyncio.to_thread(install)
            listener.listen()
            listener.setblocking(False)
            try:
                async with task_group() as group:
                    answering = group.create_task(self._answer(listener))
                    # Before 8.4, ssh uses SSH_ASKPASS only if there is a DISPLAY.
                    yield {"DISPLAY": "none", **os.environ, **environment}
                    answering.cancel()
            finally:
                for path in (program, address):
                    await asyncio.to_thread(path.unlink)

    async def _answer(self, listener: socket.socket) -> None:
        while True:
            line, _ = await asyncio.get_running_loop().sock_accept(listener)
            reader, writer = await asyncio.open_unix_connection(sock=line)
            with contextlib.closing(writer):
                prompt = (await reader.read()).decode(errors="replace")
                if not self._prompter:
                    raise await self._login_files.refused(f"ssh asks {output_tail(prompt.encode())!r}")
                answer = await self._prompter(prompt, "(yes/no" in prompt)
                writer.write(f"{answer}\n".encode())

    async def _ssh(self, command: list[str], environment: dict[str, str] | None = None) -> tuple[int, bytes]:
        # The output does not go to a pipe, because a master and its jump hosts would hold that open.
        with await asyncio.to_thread(tempfile.TemporaryFile) as output:
            try:
                process = await asyncio.create_subprocess_exec(
                    *command,
                    stdin=DEVNULL,
                    stdout=output,
                    stderr=output,
                    cwd=self._directory,
                    env=environment,
                    start_new_session=True,
                )
            except FileNotFoundError:
                raise LoginError("there is no `ssh` on the PATH; install it, or remove `transport`") from None
            try:
                status = await process.wait()
            except asyncio.CancelledError:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
                raise
            output.seek(0)
            return status, output.read()

    async def _explain(self, output: bytes, config: Dump, known_hosts: str) -> LoginError:
        said, port = output.decode(errors="replace"), int(config["port"][0])
        if "IDENTIFICATION HAS CHANGED" in said:
            entry = known_hosts_entry(config["hostname"][0], port, "".join(config["hostkeyalias"]))
            return self._login_files.changed_host(self._host, entry, known_hosts)
        if "Host key verification failed" in said:
            return self._login_files.unknown_host(self._host, port, known_hosts)
        if any(refusal in said for refusal in _REFUSALS):
            cause = f"{self._host} refused the login ({output_tail(output)})"
            return await self._login_files.refused(
                cause, await self._kerberos() if "gssapi" in said else None
            )
        return LoginError(f"cannot reach {self._host} on port {port}: {output_tail(output)}")

    async def _kerberos(self) -> str:
        """Watch the ticket for a host that offers Kerberos, and return advice."""
        if not self._ticket:
            return "for Kerberos, put `GSSAPIAuthentication yes` into your SSH config"
        self._login_files.ticket = self._ticket
        return await asyncio.to_thread(self._ticket.advice)


def _with_address(call: Callable[[str], None], path: Path) -> None:
    with SocketAddress(str(path)) as address:
        call(address)


def _paths(values: list[str]) -> list[str]:
    return [os.path.expanduser(value) for value in values]


def _quoted(path: str) -> str:
    """Quote a path as a value in ssh_config."""
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
