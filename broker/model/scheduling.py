"""The keys of `[scheduling]`, with durations in seconds."""

from msgspec import Struct

DAY = 86400


class UserSettings(Struct, frozen=True, kw_only=True):
    share: float = 1
    max_jobs: int | None = None  # at the sites at once, queued or running
    max_cpus: int | None = None


class Scheduling(Struct, frozen=True, kw_only=True):
    policy: str = "earliest-finish"
    max_moves: int = 3  # of one job, unasked; 0 switches migration off
    ageing: float = DAY  # waiting this long is worth one point of priority
    half_life: float = 7 * DAY  # of past usage, for fair share
    reserve_after: float = 600  # jobs that others have passed for this long get room kept for them
    max_jobs: int | None = None  # of each user who has no cap of their own
    max_cpus: int | None = None
    users: dict[str, UserSettings] = {}
    projects: dict[str, float] = {}  # their shares

    def for_user(self, name: str) -> UserSettings:
        own = self.users.get(name, UserSettings())
        return UserSettings(
            share=own.share, max_jobs=own.max_jobs or self.max_jobs, max_cpus=own.max_cpus or self.max_cpus
        )
