"""Connects once to one host, by the site's transport and within its deadline."""

import asyncio

from broker.model.sites import SiteSettings
from broker.model.units import format_duration
from broker.remote.transports.base import Connection, CredentialsError, LoginError, Prompter
from broker.remote.transports.builtin import BuiltinConnection
from broker.remote.transports.local import LocalConnection
from broker.remote.transports.login_files import LoginFiles
from broker.remote.transports.openssh import OpensshConnection

_TIME_TO_ANSWER_S = 300


async def connect_to_host(
    site: SiteSettings, host: str | None, login_files: LoginFiles, prompter: Prompter | None, state_dir: str
) -> Connection:
    if host is None:
        return LocalConnection()
    loop = asyncio.get_running_loop()
    limit = asyncio.timeout(site.timeout)

    async def ask(prompt: str, echo: bool) -> str:
        """Suspend the deadline while a person types."""
        assert prompter
        limit.reschedule(None)
        try:
            answer = await asyncio.wait_for(prompter(prompt, echo), _TIME_TO_ANSWER_S)
        except Exception as error:
            cause = f"a prompt of {host} got no answer ({str(error) or 'the time ran out'})"
            raise CredentialsError(f"{cause}; run `broker site login {site.name}` again") from None
        limit.reschedule(loop.time() + site.timeout)
        return answer

    connection: BuiltinConnection | OpensshConnection
    if site.transport == "openssh":
        connection = OpensshConnection(site, login_files, ask if prompter else None, state_dir)
    else:
        connection = BuiltinConnection(site, login_files, ask if prompter else None)
    try:
        async with limit:
            await asyncio.to_thread(login_files.watch_ssh_config)
            await connection.connect(host)
    except TimeoutError:
        raise LoginError(f"cannot reach {host}: no login within {format_duration(site.timeout)}") from None
    except (OSError, ValueError) as error:
        raise LoginError(f"cannot connect to {host}: {error}") from None
    return connection
