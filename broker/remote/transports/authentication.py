"""Chooses the keys and answers that asyncssh offers a host, and their order."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import asyncssh

from broker.remote.transports.base import Prompter
from broker.remote.transports.login_files import read_certificates

_PASSPHRASE_TRIES = 3  # A passphrase is checked locally, so the site does not count these.


class Authenticator(asyncssh.SSHClient):
    def __init__(
        self,
        account: str,
        *,
        keys: list[str],
        certificates: list[str],
        agent_path: str | None,
        only_these_keys: bool,
        prompter: Prompter | None,
    ) -> None:
        self.obstacles: list[str] = []  # why a key or a password was not offered
        self.was_asked = False  # whether the host takes a key, a password or a code
        self.lost = asyncio.Future[str]()
        self._account = account
        self._keys, self._certificate_paths = keys, certificates
        self._certificates: list[asyncssh.SSHCertificate] = []
        self._agent = asyncssh.SSHAgentClient(agent_path) if agent_path else None
        self._only_these_keys = only_these_keys
        self._prompter = prompter
        self._offers = self._key_offers()
        self._asked: set[str] = set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._close_agent()
        if not self.lost.done():
            self.lost.set_result(str(exc or "closed by the other end"))

    def auth_completed(self) -> None:
        self._close_agent()

    async def public_key_auth_requested(self) -> Sequence[asyncssh.SSHKeyPair] | None:
        self.was_asked = True
        async for offer in self._offers:
            if offer:
                return offer
        return None

    async def password_auth_requested(self) -> str | None:
        if self._prompter and self._may_ask("password"):
            return await self._prompter(f"{self._account}'s password: ", False) or None
        self._note("it asks for a password")
        return None

    def kbdint_auth_requested(self) -> Any:
        if self._prompter and self._may_ask("keyboard-interactive"):
            return ""
        self._note("it asks for a password or code")
        return NotImplemented  # asyncssh then answers with the connection's password, if it has one.

    async def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str]:
        assert self._prompter
        heading = "".join(f"{line.strip()}\n" for line in (name, instructions) if line.strip())
        return [
            await self._prompter(prompt if index else heading + prompt, echo)
            for index, (prompt, echo) in enumerate(prompts)
        ]

    def _may_ask(self, method: str) -> bool:
        """Allow one try for each method, because wrong answers count towards locking the account."""
        self.was_asked = True
        first = method not in self._asked
        self._asked.add(method)
        return first

    def _note(self, obstacle: str) -> None:
        self.was_asked = True
        if not self._prompter and obstacle not in self.obstacles:
            self.obstacles.append(obstacle)

    async def _key_offers(self) -> AsyncIterator[Sequence[asyncssh.SSHKeyPair]]:
        """Named keys go before the agent's, since a host allows few tries. A passphrase is asked last."""
        self._certificates = await asyncio.to_thread(read_certificates, self._certificate_paths)
        locked, offered = [], set()
        for path in self._keys:
            try:
                pairs = await asyncio.to_thread(self._load, path, None)
            except (OSError, ValueError) as error:
                locked.append((path, error))  # The agent may hold this key.
            else:
                offered |= {pair.public_data for pair in pairs}
                yield pairs
        public = {path: await asyncio.to_thread(_public_half, path) for path in self._keys}
        held = await self._agent_keys(set(public.values()))
        yield [pair for pair in held if pair.public_data not in offered]
        for path, problem in locked:
            if any(pair.key_public_data == public[path] for pair in held):
                continue
            if str(problem).startswith("Passphrase"):
                yield await self._unlock(path)
            elif isinstance(problem, ValueError):
                self.obstacles.append(f"{path} is not a usable private key: {problem}")

    def _load(self, path: str, passphrase: str | None) -> Sequence[asyncssh.SSHKeyPair]:
        key = asyncssh.read_private_key(path, passphrase)
        return asyncssh.load_keypairs([key], certlist=self._certificates)

    async def _unlock(self, path: str) -> Sequence[asyncssh.SSHKeyPair]:
        for _ in range(_PASSPHRASE_TRIES):
            if not self._prompter or not (typed := await self._prompter(f"Passphrase for {path}: ", False)):
                break
            with contextlib.suppress(OSError, ValueError):
                return await asyncio.to_thread(self._load, path, typed)
        self.obstacles.append(f"{path} needs its passphrase")
        return []

    async def _agent_keys(self, named: set[bytes | None]) -> Sequence[asyncssh.SSHKeyPair]:
        if not self._agent:
            return []
        try:
            held = await self._agent.get_keys()
        except (OSError, ValueError):
            self.obstacles.append("the SSH agent does not answer")
            return []
        pairs = [pair for pair in held if not self._only_these_keys or _key_of(pair) in named]
        return asyncssh.load_keypairs(pairs, certlist=self._certificates)

    def _close_agent(self) -> None:
        if self._agent:
            self._agent.close()


def _key_of(pair: asyncssh.SSHKeyPair) -> bytes:
    """An agent lists a certificate as if it were a key."""
    if b"-cert-" not in pair.algorithm:
        return pair.key_public_data
    certificate = asyncssh.import_certificate(pair.algorithm + b" " + base64.b64encode(pair.public_data))
    return certificate.key.public_data


def _public_half(path: str) -> bytes | None:
    for candidate in (f"{path}.pub", path):
        with contextlib.suppress(OSError, ValueError):
            return asyncssh.read_public_key(candidate).public_data
    return None
