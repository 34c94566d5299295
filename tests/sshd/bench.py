"""Times of calls and transfers through a login, beside plain `ssh`: python -m tests.sshd.bench"""

import asyncio
import resource
import statistics
import subprocess
import time

from broker.model.units import KIB, MIB
from broker.remote.login import Login
from tests.sshd.relay import Relay
from tests.sshd.server import Sshd

BIG = 500 * MIB


async def zeros(size):
    for sent in range(0, size, MIB):
        yield bytes(min(MIB, size - sent))


async def discard(_):
    pass


async def median_s(call, times):
    taken = []
    for _ in range(times):
        started = time.perf_counter()
        await call()
        taken.append(time.perf_counter() - started)
    return statistics.median(taken)


async def measure(sshd, site, size, times):
    login = Login(site, state_dir=str(sshd.directory), library="", on_change=lambda: None, on_connect=bool)
    await login.connect()
    calls = {
        "call": lambda: login.run(":"),
        "scheduler call": lambda: login.run(":", scheduler=True),
        "upload": lambda: login.upload("cat >/dev/null", zeros(size)),
        "download": lambda: login.download(f"head -c {size} /dev/zero", discard),
    }
    results = [f"{name} {await median_s(call, times) * 1000:.1f} ms" for name, call in calls.items()]
    await login.close()
    return ", ".join(results)


async def main():
    with Sshd() as sshd, Relay(sshd.port, delay=0.025) as relay:
        for transport in ("asyncssh", "openssh"):
            far, near = sshd.site(transport=transport, port=relay.port), sshd.site(transport=transport)
            print(f"{transport}, 50 ms round trip, 10K:", await measure(sshd, far, 10 * KIB, 20))
            print(f"{transport}, loopback, 500M:", await measure(sshd, near, BIG, 3))
        ssh = ["ssh", "-F", sshd.ssh_config, "-i", sshd.key, f"-oUserKnownHostsFile={sshd.known_hosts}"]
        ssh += ["-p", str(sshd.port), f"{sshd.user}@127.0.0.1", f"head -c {BIG} /dev/zero"]
        plain = await median_s(
            lambda: asyncio.to_thread(subprocess.check_call, ssh, stdout=subprocess.DEVNULL), 3
        )
        print(f"plain ssh, loopback, 500M: download {plain * 1000:.1f} ms")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // KIB}M")


if __name__ == "__main__":
    asyncio.run(main())
