"""These are the settings of the `[scheduling]` table. Durations are in seconds."""

from msgspec import Struct

from broker.model.units import DAY


class UserSettings(Struct, frozen=True, kw_only=True):
    share: float = 1
    max_jobs: int | None = None  # Both caps count what is queued or running at the sites.
    max_cpus: int | None = None


class Scheduling(Struct, frozen=True, kw_only=True):
    policy: str = "earliest-finish"
    max_moves: int = 3  # A job is moved automatically at most this often; 0 switches migration off.
    ageing: float = DAY  # Waiting this long is worth one point of priority.
    half_life: float = 7 * DAY  # Past usage decays at this rate for fair share.
    reserve_after: float = 600  # Room is reserved for a job that others have overtaken for this long.
    max_jobs: int | None = None  # Both caps apply to each user who has none of their own.
    max_cpus: int | None = None
    users: dict[str, UserSettings] = {}
    projects: dict[str, float] = {}  # This maps each project to its share.

    def for_user(self, name: str) -> UserSettings:
        own = self.users.get(name, UserSettings())
        return UserSettings(
            share=own.share, max_jobs=own.max_jobs or self.max_jobs, max_cpus=own.max_cpus or self.max_cpus
        )
