"""Load placement policies by name, whether they are built in or come from another package's entry point."""

import logging
import math
from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points
from typing import TypeVar

from broker.config import values
from broker.matching.policies import BUILT_IN, EarliestFinish, Policy, Prospect, Score
from broker.model.errors import InvalidError

log = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "broker.policies"
Answer = TypeVar("Answer")


def policy_name(value: object) -> str:
    name = values.choice(value, [*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)])
    load_policy(name)
    return name


@cache
def load_policy(name: str) -> Policy:
    if name in BUILT_IN:
        return BUILT_IN[name]
    entry = entry_points(group=ENTRY_POINT_GROUP)[name]
    fix = "repair the package that provides it, or choose another"
    try:
        policy = entry.load()()
    except Exception as error:  # Another package's code can raise anything.
        raise InvalidError(f"cannot load {entry.value} ({error}); {fix}") from error
    if not isinstance(policy, Policy):
        raise InvalidError(f"{entry.value} is not a subclass of Policy; {fix}")
    return _Guarded(name, policy)


class _Guarded(Policy):
    """Fall back to the default policy when a plug-in fails, so that its fault cannot stop the queue."""

    def __init__(self, name: str, policy: Policy) -> None:
        self._name, self._policy, self._has_failed = name, policy, False

    def score(self, prospect: Prospect) -> Score:
        return self._ask(lambda policy: _checked(policy.score(prospect)))

    def depth(self, prospect: Prospect) -> int:
        return self._ask(lambda policy: int(policy.depth(prospect)))

    def should_move(self, here: Prospect, there: Prospect, queued_s: float) -> bool:
        return self._ask(lambda policy: bool(policy.should_move(here, there, queued_s)))

    def should_stand_by(self, here: Prospect, there: Prospect, queued_s: float, has_standby: bool) -> bool:
        return self._ask(lambda policy: bool(policy.should_stand_by(here, there, queued_s, has_standby)))

    def _ask(self, question: Callable[[Policy], Answer]) -> Answer:
        try:
            return question(self._policy)
        except Exception:
            if not self._has_failed:
                log.exception("the policy %s failed; earliest-finish answers whenever it does", self._name)
            self._has_failed = True
            return question(EarliestFinish())


def _checked(score: Score) -> Score:
    if not math.isfinite(sum(score.values())):
        raise ValueError(f"its score is not a finite number: {score}")
    return {str(name): float(part) for name, part in score.items()}
