"""Who takes part in which work, with what settings, and for how many rounds."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.bench.peers.contenders import ON_THE_LOGIN_NODE, broker_command, broker_library, peer, script

GROUPS = ("ours", "tuned", "defaults")


class Target(NamedTuple):
    work: str
    ours: str
    theirs: str
    ratio: float  # the most that ours may take, as a multiple of theirs


TARGETS = (
    Target("one", "broker", "script", 1.1),
    Target("many", "broker", "script", 1.2),
    Target("many", "broker, packed", "HyperQueue, tuned", 1.5),
    Target("packed", "broker", "HyperQueue, tuned", 1.25),
    Target("packed", "broker", "dpdispatcher, tuned", 1),
)


class Entry(NamedTuple):
    work: str
    name: str
    group: str
    rounds: int
    start: Callable
    uses_ssh: bool = True

    @property
    def is_in_a_target(self):
        return any(each.work == self.work and self.name in (each.ours, each.theirs) for each in TARGETS)


def _ours(name, start, **rounds):
    return [Entry(work, name, "ours", count, start) for work, count in rounds.items()]


def _peer(name, driver, settings, **rounds):
    group, start = "defaults" if "defaults" in name else "tuned", partial(peer, name=driver, **settings)
    uses_ssh = driver not in ON_THE_LOGIN_NODE
    return [Entry(work, name, group, count, start, uses_ssh) for work, count in rounds.items()]


_DP_QUICK = {"run": {"check_interval": 0.1, "clean": False}, "without_logs": True}
_DP_ARRAY = {"batch_type": "SlurmJobArray", "resources": {"group_size": 0}}
_DP_GROUPS = {"resources": {"group_size": 500, "cpu_per_node": 8, "para_deg": 8}}
_AIIDA_QUICK = {
    "transport": {"safe_interval": 0, "use_login_shell": False},
    "poll_s": 0.5,
    "workers": 2,
    "postgresql": True,
}
_PSIJ_QUICK = {"config": {"queue_polling_interval": 0.5, "initial_queue_polling_delay": 0}}
_HQ_QUICK = {"program": {"stdout": None, "stderr": None}}

FIELD = [
    *_ours("script", script, one=20, many=5, packed=5),
    *_ours("broker", partial(broker_library, as_array=False), one=20, many=5),
    *_ours("broker, by its command", broker_command, one=20),
    *_ours("broker, one array", partial(broker_library, as_array=True), many=5),
    *_ours("broker, packed", partial(broker_library, as_array=True, pack=True), many=5),
    *_ours("broker", partial(broker_library, as_array=True, pack=True), packed=5),
    *_peer("dpdispatcher, tuned", "dpdispatcher", _DP_QUICK, one=5, many=1),
    *_peer("dpdispatcher, one array", "dpdispatcher", _DP_QUICK | _DP_ARRAY, many=1),
    *_peer("dpdispatcher, tuned", "dpdispatcher", _DP_QUICK | _DP_GROUPS, packed=5),
    *_peer("AiiDA, tuned", "aiida", _AIIDA_QUICK, one=3, many=1),
    *_peer("PSI/J, tuned", "psij", _PSIJ_QUICK, one=5, many=2),
    *_peer("HyperQueue, tuned", "hyperqueue", _HQ_QUICK, one=5, many=5, packed=5),
    *_peer("dpdispatcher, defaults", "dpdispatcher", {}, one=3, many=1),
    *_peer("dpdispatcher, defaults", "dpdispatcher", _DP_GROUPS, packed=1),
    *_peer("AiiDA, defaults", "aiida", {}, one=1, many=1),
    *_peer("PSI/J, defaults", "psij", {}, one=3, many=1),
    *_peer("HyperQueue, defaults", "hyperqueue", {}, one=3, many=1, packed=1),
]
