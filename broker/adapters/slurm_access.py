"""Work out which Slurm partitions admit the user, and in which of them a job may be preempted."""

import re
from collections.abc import Mapping, Sequence

from broker.adapters.replies import integer

Record = dict[str, str]

# This prints the user's accounts, one a line, and then `account|parent` for them and their ancestors. It asks
# the database only if some partition restricts accounts.
ACCOUNTS_COMMAND = """\
scontrol --all show partition | grep -E 'DenyAccounts=|AllowAccounts=' | grep -qv 'Accounts=ALL ' || exit 0
found=$(sacctmgr -nP show associations user="$(id -un)" format=account)
for level in 1 2 3 4 5 6 7 8; do
    echo "$found"
    accounts=$(echo "$found" | sed 's/.*|//' | grep -vxE '(root)?' | sort -u | paste -sd, -)
    [ -n "$accounts" ] || break
    found=$(sacctmgr -nP show associations account="$accounts" user= format=account,parentname)
done"""

_SUBACCOUNTS_SINCE = (23, 2)
_PREEMPTING_MODES = {"CANCEL", "REQUEUE", "SUSPEND"}


def names(record: Record, key: str) -> list[str]:
    text = record.get(key, "")
    return [] if text in ("", "(null)", "ALL") else text.split(",")


def lineages(listing: str, version: str | None) -> list[set[str]]:
    """For each of the user's accounts, return the names by which a partition can allow or deny it.

    The list is empty if the site hides an account's parents, since any partition may then admit the user.
    """
    rows = listing.split()
    own = [row for row in rows if "|" not in row]
    if tuple(map(int, re.findall(r"\d{1,4}", version or "")[:2])) < _SUBACCOUNTS_SINCE:
        return [{account} for account in own]
    parents = {child: parent for child, _, parent in (row.partition("|") for row in rows) if parent}
    found = []
    for account in own:
        lineage = [account]
        while (parent := parents.get(lineage[-1])) and parent not in lineage:
            lineage.append(parent)
        found.append(set(lineage))
    return found if all("root" in lineage for lineage in found) else []


def access_problem(partition: Record, groups: set[str], accounts: Sequence[set[str]]) -> str | None:
    """Tell why this user cannot, or is not meant to, submit to the partition."""
    for key, meaning in (
        ("Hidden", "is hidden"),
        ("RootOnly", "is for root"),
        ("ReqResv", "needs a reservation"),
    ):
        if partition.get(key) == "YES":
            return f"it {meaning}"
    for key, own in (("AllowGroups", groups), ("AllowAccounts", set().union(*accounts))):
        if own and (allowed := names(partition, key)) and own.isdisjoint(allowed):
            return f"it has {key}={partition[key]}"
    if accounts and all(lineage.intersection(names(partition, "DenyAccounts")) for lineage in accounts):
        return f"it has DenyAccounts={partition['DenyAccounts']}"
    return None


def preemptible(
    partitions: Sequence[Record], members: Mapping[str, Sequence[str]], config: Record
) -> set[str]:
    """Name the preemptible partitions. `PreemptMode` does not tell, since all inherit the cluster's."""
    kind = config.get("PreemptType", "")
    if kind.endswith("qos"):
        # It is the job's QOS that counts, so only a partition that admits no safe one is preemptible.
        victims = set(names(config, "PreemptedQos"))
        return {
            each["PartitionName"]
            for each in partitions
            if (allowed := names(each, "AllowQos")) and victims.issuperset(allowed)
        }
    if not kind.endswith("partition_prio"):
        return set()
    tiers = {each["PartitionName"]: integer(each.get("PriorityTier")) or 0 for each in partitions}
    highest: dict[str, int] = {}
    for name, tier in tiers.items():
        highest |= {node: max(highest.get(node, tier), tier) for node in members.get(name, ())}
    outranked = {
        name for name, tier in tiers.items() if any(highest[node] > tier for node in members.get(name, ()))
    }
    return outranked & {
        each["PartitionName"]
        for each in partitions
        if _PREEMPTING_MODES.intersection(names(each, "PreemptMode"))
    }
