"""The keys of `[scheduling]`, with durations in seconds."""

from msgspec import Struct


class Scheduling(Struct, frozen=True, kw_only=True):
    policy: str = "earliest-finish"
    max_moves: int = 3  # of one job, unasked; 0 switches migration off
