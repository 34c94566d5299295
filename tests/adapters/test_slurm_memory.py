"""Slurm's OverMemoryKill shows only in the row of a step. These rows have the form that 22.05 prints."""

import pytest

from broker.adapters.slurm import Slurm
from broker.model.native import Reply
from broker.model.sites import SiteSettings
from broker.model.states import Cause


@pytest.mark.parametrize(
    ("peak", "nodes", "step_state", "is_memory"),
    [
        ("160010240", 1, "CANCELLED by 0", True),
        ("156260K", 1, "CANCELLED", True),
        ("156260K", 1, "FAILED", False),
        ("90M", 1, "CANCELLED", False),
        ("90M", 2, "CANCELLED", True),
        ("", 1, "CANCELLED", False),
    ],
)
def test_a_step_that_was_killed_above_its_limit_tells_the_cause(peak, nodes, step_state, is_memory):
    rows = (
        f"|billing=1,cpu=1,mem=100M,node={nodes}|7_2|FAILED|short|None|tok\n"
        f"{peak}|cpu=1,mem=100M,node=1|7_2.batch|{step_state}|||batch\n"
        "|billing=1,cpu=1,mem=100M,node=1|7_3|FAILED|short|None|tok\n"
    )
    jobs = Slurm(SiteSettings(name="alpha")).parse_history(Reply(0, rows))
    assert [(job.id, job.cause is Cause.MEMORY) for job in jobs] == [("7_2", is_memory), ("7_3", False)]
