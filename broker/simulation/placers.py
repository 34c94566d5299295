"""The placers that a comparison can run, by name."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from broker.config.policies import load_policy, policy_name
from broker.matching.policies import EarliestFinish, LeastLoaded, Prospect
from broker.model.errors import InvalidError
from broker.model.scheduling import Scheduling
from broker.simulation import baselines
from broker.simulation.gateway import Gateway
from broker.simulation.grid import Grid, Placer
from broker.simulation.gridway import GridWay
from broker.simulation.workload import Scenario

PlacerFactory = Callable[[Grid], Placer]


class _WithoutStandbys(EarliestFinish):
    def should_stand_by(self, here: Prospect, there: Prospect, queued_s: float, has_standby: bool) -> bool:
        return False


DEFAULT = Scheduling().policy
SINGLE_SITE = "best-single-site"
EVERYWHERE = "queue-everywhere"
_UNMOVED = Scheduling(max_moves=0)
_BASELINES: dict[str, PlacerFactory] = {
    "random": baselines.AtRandom,
    "least-loaded-at-submit": baselines.LeastLoaded,
    "gridway": GridWay,
    "gridway-uncapped": partial(GridWay, max_running_user=math.inf),
}
_PARTS_OF_DEFAULT: dict[str, PlacerFactory] = {
    "late-binding": lambda grid: Gateway(grid, LeastLoaded(), _UNMOVED),
    "no-migration": lambda grid: Gateway(grid, load_policy(DEFAULT), _UNMOVED),
    "no-standby": lambda grid: Gateway(grid, _WithoutStandbys(), Scheduling()),
}
_COPYING: dict[str, PlacerFactory] = {
    "race-2": lambda grid: Gateway(grid, load_policy(DEFAULT), Scheduling(), race=2),
    "race-all": lambda grid: Gateway(grid, load_policy(DEFAULT), Scheduling(), race=len(grid.sites)),
    EVERYWHERE: baselines.Everywhere,
}
_FACTORIES = _BASELINES | _PARTS_OF_DEFAULT | _COPYING
BASELINES = (SINGLE_SITE, *_BASELINES)
REFERENCE_PLACERS = (SINGLE_SITE, *_FACTORIES)
STANDARD = (*BASELINES, *_PARTS_OF_DEFAULT, DEFAULT)


def known_name(typed: str) -> str:
    name = typed.strip().lower()
    try:
        return name if name in REFERENCE_PLACERS else policy_name(name)
    except InvalidError as error:
        raise InvalidError(f"--policy: {error}\nTo compare with: {', '.join(REFERENCE_PLACERS)}") from None


def factories(name: str, scenario: Scenario) -> Sequence[PlacerFactory]:
    """Return the placers for a name. If there are several, the one that turns out best stands for it."""
    if name == SINGLE_SITE:
        widest = max(job.cpus for job in scenario.arrivals if job.site is None)
        return [
            partial(baselines.OneSite, site=at) for at, cpus in enumerate(scenario.cpus) if cpus >= widest
        ]
    if factory := _FACTORIES.get(name):
        return [factory]
    policy = load_policy(name)
    return [lambda grid: Gateway(grid, policy, Scheduling(policy=name))]
