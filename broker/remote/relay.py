"""Starts `relay.pl` on a running job's node, and passes bytes to it and from it."""

import asyncio
import secrets
from importlib.resources import files
from shlex import join, quote

from broker.adapters.base import Adapter
from broker.model.errors import UnavailableError
from broker.model.frames import WINDOW
from broker.model.records import Allocation, Attempt
from broker.remote.job_directory import JobDirectory
from broker.remote.jobscript import environment_name, runtime_setup
from broker.remote.login import Login
from broker.remote.shell import Sink, Source, deadline
from broker.remote.transports.base import output_tail
from broker.tasks import task_group

_RELAY, _FIND_MODULES = (
    files("broker.remote").joinpath(name).read_text() for name in ("relay.pl", "find_modules.sh")
)
_NO_PERL = "the node has no `perl`, which this needs; ask the site's administrators for it"
_KEPT_NOISE = 1000


async def run_relay(
    login: Login,
    adapter: Adapter,
    allocation: Allocation,
    attempt: Attempt,
    directory: JobDirectory,
    source: Source,
    sink: Sink,
) -> None:
    """Return when the relay ends. Raise UnavailableError, with the site's words, if it fails."""
    assert attempt.native_id and attempt.host
    ready, is_ready, noise = f"ready-{secrets.token_hex(8)}", asyncio.Event(), b""
    container = _container_script(directory, allocation, adapter)
    arguments = [ready, str(WINDOW), "/".join(map(str, attempt.place)), directory.path, container]
    # PERL_BADLANG keeps Perl from warning of a locale that the node lacks.
    opening = [
        f"command -v perl >/dev/null || {{ echo {quote(_NO_PERL)} >&2; exit 1; }}; "
        f"PERL_BADLANG=0 exec perl -e {quote(_RELAY)} {join(arguments)}\n".encode()
    ]

    async def read() -> bytes:
        """Frames wait for the relay, because the `sh` before it may read ahead."""
        if opening:
            return opening.pop()
        await is_ready.wait()
        return await source()

    async def write(data: bytes) -> None:
        nonlocal noise
        if not is_ready.is_set():  # Banners and prologues come first.
            noise, found, data = (noise[-_KEPT_NOISE:] + data).partition(f"{ready}\n".encode())
            if not found:
                return
            is_ready.set()
        await sink(data)

    async def limit_start() -> None:
        async with deadline(2 * adapter.site.timeout):  # The login shell may take one `timeout` by itself.
            await is_ready.wait()

    async with task_group() as group:
        limit = group.create_task(limit_start())
        reply = await login.interact(adapter.join_command(attempt.native_id, attempt.host), read, write)
        limit.cancel()
    if reply.status or not is_ready.is_set():
        raise UnavailableError(output_tail(reply.stderr.encode() or noise) or f"status {reply.status}")


def _container_script(directory: JobDirectory, allocation: Allocation, adapter: Adapter) -> str:
    """Return a script that runs its arguments in a further container like the job's, if the job has one."""
    spec = directory.spec
    if not spec.environment or spec.environment.kind != "container":
        return ""
    steps = [
        f'broker_attempt={quote(directory.attempt_path)} && cd "$broker_attempt"',
        ". ../common.sh && . ../activate.sh",
        join(["broker_find_environment", environment_name(allocation.shape.owner, spec.environment.key)]),
        join(["cd", directory.path]),
        join(["broker_find_runtime", runtime_setup(adapter.site)]),
        "broker_allow_for_missing_fuse && broker_pass",
        join(["broker_plan_binds", *allocation.shape.data_sets]),
        "{ [ $# != 0 ] || set -- sh -c 'command -v bash >/dev/null && exec bash --norc; exec sh'; }",
        f'set -- --pwd "$PWD" {"$(broker_gpu_option)" if spec.resources.gpus_per_node else ""} '
        '"$broker_environment/image.sif" "$@"',
        r'eval "set -- $broker_binds \"\$@\""',
        'exec "$broker_runtime" --quiet exec "$@"',
    ]
    return _FIND_MODULES + " &&\n".join(steps)
