"""Asks a site about the accounts, scratch disks and modules that its user has there."""

import re
from shlex import quote
from typing import NamedTuple

from broker.remote.login import Login

# Centres name their scratch space by one of these variables. The best for a spool comes first.
_SCRATCH_VARIABLES = "SCRATCH PSCRATCH SCRATCHDIR SCRATCH_DIR VSC_SCRATCH CINECA_SCRATCH WORK"
_SCRATCH = """for name in {names}; do
    eval "at=\\${{$name-}}"
    [ -d "$at" ] && [ -w "$at" ] && printf 'scratch|%s|%s\\n' "$name" "$at"
done
"""
_MODULES = """if [ -n "${LMOD_CMD-}" ]; then echo "modules|Lmod ${LMOD_VERSION-}"
elif [ -n "${MODULESHOME-}" ]; then echo "modules|Environment Modules"; fi
"""
# One accounting database may serve several clusters.
_SLURM = """cluster=$(scontrol show config | sed -n 's/^ClusterName *= *//p')
sacctmgr -nP show assoc where user="$(id -un)" cluster="$cluster" format=account,qos | sed 's/^/account|/'
sacctmgr -nP show qos format=name,maxwall,maxsubmitpu | sed 's/^/qos|/'
"""
# The spool need not exist yet. 126 is the shell's status for a file that it may not execute.
_EXECUTE = """while [ ! -d "$at/" ]; do at=${at%/*}; done
file=$at/.broker-probe-$$
(set -C; echo '#!/bin/sh' >"$file") || exit 0
chmod 700 "$file" && "$file"
status=$?
rm -f "$file"
[ $status != 126 ] || echo noexec
"""


class Qos(NamedTuple):
    """The limits are in Slurm's notation, and empty if there is none."""

    max_time: str
    max_submitted: str


class SiteFacts(NamedTuple):
    accounts: dict[str, list[str]]  # each with the QOS that it may use
    qos: dict[str, Qos]
    scratch: dict[str, str]  # writable directories, by the variable that names each
    modules: str | None


async def gather_facts(login: Login, scheduler: str | None) -> SiteFacts:
    script = _SCRATCH.format(names=_SCRATCH_VARIABLES) + _MODULES + (_SLURM if scheduler == "slurm" else "")
    return parse_facts((await login.run(script, scheduler=True)).stdout)


def parse_facts(listing: str) -> SiteFacts:
    def rows(kind: str, width: int) -> list[list[str]]:
        found = (rest.split("|", width - 1) for rest in re.findall(rf"^{kind}\|(.+)", listing, re.MULTILINE))
        return [row for row in found if len(row) == width]

    accounts: dict[str, list[str]] = {}
    for account, names in rows("account", 2):  # An account has a row for each of its partitions.
        accounts[account] = sorted({*accounts.get(account, ()), *filter(None, names.split(","))})
    return SiteFacts(
        accounts=accounts,
        qos={name: Qos(*limits) for name, *limits in rows("qos", 3)},
        scratch=dict(rows("scratch", 2)),
        modules=next((name.strip() for (name,) in rows("modules", 1)), None),
    )


async def is_noexec(login: Login, directory: str) -> bool:
    return "noexec" in (await login.run(f"at={quote(directory)}\n{_EXECUTE}")).stdout
