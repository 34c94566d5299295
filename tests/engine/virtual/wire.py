"""The connections to the sites. They lose, delay and repeat what they carry."""

from dataclasses import dataclass

from broker.model import actions, events
from tests.engine.virtual import steps
from tests.engine.virtual.store import copy

LONGEST_DELAY_S = 9


@dataclass
class Errand:
    action: actions.Action
    calls: object  # its generator in steps.py
    life: int | None  # of the daemon that awaits the answer, if one does


class Wire:
    def __init__(self, universe):
        self._universe = universe
        self._due = []

    def __bool__(self):
        return bool(self._due)

    def carry(self):
        now = self._universe.now
        due = [work for at, work in self._due if at <= now]
        self._due = [each for each in self._due if each[0] > now]
        for work in due:
            work()

    def send(self, action):
        universe, kind = self._universe, type(action).__name__
        site = universe.clusters[action.site]
        site.calls[kind] += 1
        if isinstance(action, actions.Upload | actions.Submit):
            action = copy(action)  # the engine goes on changing its allocation
        errand = Errand(action, getattr(steps, kind.lower())(universe, site, action), universe.life)
        is_heavy = isinstance(action, actions.Upload) and action.attempts
        self._after(universe.parcels_s if is_heavy else 0, lambda: self._request(errand))

    def reply(self, event, life):
        universe = self._universe

        def arrive():
            if life == universe.life:
                universe.post(event)

        if universe.happens("repeated reply", event):
            self._after(self._delay(), arrive)
        if universe.happens("late reply", event):
            self._after(self._delay(), arrive)
        else:
            arrive()

    def _request(self, errand):
        universe, action = self._universe, errand.action
        if universe.now < universe.clusters[action.site].down_until or universe.happens(
            "lost request", action
        ):
            self._give_up(errand)
        elif universe.happens("request outlives its timeout", action):
            self._give_up(errand)
            self._after(self._delay(), lambda: self._call(errand))
        elif universe.happens("late request", action):
            self._after(self._delay(), lambda: self._call(errand))
        else:
            self._call(errand)

    def _call(self, errand):
        """A call that is on its way is made, even if the daemon has died. The next one is not."""
        universe = self._universe
        universe.note("reaches the site", errand.action)
        if errand.life != universe.life and isinstance(errand.action, actions.Submit):
            universe.unheard.add(errand.action.allocation.token)
        try:
            next(errand.calls)
        except StopIteration as done:
            answer = done.value
            if universe.happens("lost reply", answer):
                self._give_up(errand)
            elif universe.reply_s:
                self._after(universe.reply_s, lambda: self.reply(answer, errand.life))
            else:
                self.reply(answer, errand.life)
        else:
            if errand.life == universe.life:
                self._request(errand)

    def _give_up(self, errand):
        if errand.life == self._universe.life:
            self._universe.post(events.ActionFailed(errand.action.site, errand.action, "no reply came"))
        errand.life = None

    def _delay(self):
        return self._universe.random.uniform(0, LONGEST_DELAY_S)

    def _after(self, seconds, work):
        self._due.append((self._universe.now + seconds, work))
