"""Which submits the engine refuses."""

import pytest

from broker.model.errors import FitsNowhereError, InvalidError, NotFoundError
from broker.model.resources import Needs, Resources
from broker.model.spec import Dependency, JobSpec
from broker.model.units import GIB
from tests.engine.virtual import VirtualGrid, cluster


def test_a_job_that_fits_nowhere_is_refused_with_each_sites_reason():
    grid = VirtualGrid(cluster("a"), cluster("b", cpus=16, memory=GIB))
    with pytest.raises(FitsNowhereError, match=r"a/q: .* 8 CPUs .* has 4\n  b/q: .* 2G .* has 1G"):
        grid.submit(resources=Resources(cpus_per_task=8, memory_per_node=2 * GIB))
    assert not grid.store.submissions


def test_a_refusal_leaves_out_the_sites_that_were_not_asked_for():
    with pytest.raises(FitsNowhereError, match=r"no site:\n  b/q: .* has 4\nChange"):
        VirtualGrid(cluster("a"), cluster("b")).submit(
            resources=Resources(cpus_per_task=8), needs=Needs(sites=("b",))
        )


def test_a_submit_of_several_jobs_is_all_or_none():
    grid = VirtualGrid(cluster("a"))
    with pytest.raises(NotFoundError, match="no site 'aa'"):
        grid.submit(JobSpec(("x",)), JobSpec(("y",), needs=Needs(sites=("aa",))))
    assert grid.submit() == 1


def test_a_cycle_is_refused():
    with pytest.raises(InvalidError, match="cycle"):
        VirtualGrid(cluster("a")).submit(*(JobSpec(("x",), after=(Dependency(sibling=n),)) for n in (1, 0)))
