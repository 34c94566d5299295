"""Jobs that queue at several sites at once."""

from broker.model.resources import Needs
from broker.model.states import Control
from tests.engine.helpers import control, job
from tests.engine.virtual import VirtualGrid, cluster


def test_the_first_site_that_is_ready_wins_the_race():
    sites = [cluster(name, blocked=True) for name in "abc"]
    grid = VirtualGrid(*sites, cluster("polite", {"allow_race": False}, blocked=True))
    number = grid.submit(needs=Needs(race=4))
    grid.run(100)
    assert [len(site.live()) for site in grid.clusters.values()] == [1, 1, 1, 0]
    grid.restart()
    sites[2].blocked = False
    grid.settle()
    assert [each.site for each in job(grid, number).attempts] == ["c"]
    assert not any(site.live() or site.spool for site in sites)


def test_a_raced_job_does_not_race_at_the_site_that_it_was_moved_from():
    grid = VirtualGrid(*(cluster(name, blocked=True) for name in "abc"))
    number = grid.submit(needs=Needs(race=3))
    grid.run(3)
    left = job(grid, number).attempt.site
    assert control(grid, Control.MIGRATE, number) == 1
    grid.run(10)
    assert {name for name, site in grid.clusters.items() if site.live()} == set("abc") - {left}
