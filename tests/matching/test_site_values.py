import pytest

from broker.matching.feasibility import Candidate, assess_queues, check_site_values, site_rejection
from broker.model.errors import BrokerError
from broker.model.inventory import Inventory, Machine, Modules, Queue
from broker.model.resources import Needs, Resources, Shape
from broker.model.sites import SiteSettings

QUEUES = tuple(Queue(name=name, machines=("n",), preemptible=name == "spot") for name in ("a", "b", "spot"))
NAMES = ["gcc/12.2", "GROMACS/2024", "apps/R/4.1", "own/.1.0", "g++/9"]


def assess(needs, site="alpha", modules=None, **keys):
    shape, settings = Shape("me", Resources(), needs), SiteSettings(name=site, **keys)
    inventory = Inventory(queues=QUEUES, machines=(Machine(name="n", cpus=1, free_cpus=1),), modules=modules)
    return [] if site_rejection(shape, settings, "slurm") else assess_queues(shape, settings, "", inventory)


@pytest.mark.parametrize(
    ("needs", "at_alpha", "at_beta"),
    [
        (Needs(queue="alpha/a"), ["a"], []),
        (Needs(queues=("alpha/a", "b")), ["a"], ["b"]),
        (Needs(queues=("alpha/spot", "*")), ["spot"], ["a", "b"]),
    ],
)
def test_queues_hold_for_their_sites(needs, at_alpha, at_beta):
    def queues(site):
        return [each.queue.name for each in assess(needs, site) if isinstance(each, Candidate)]

    assert (queues("alpha@ada"), queues("beta")) == (at_alpha, at_beta)


@pytest.mark.parametrize(
    ("needs", "complaint"),
    [
        (Needs(queue="alhpa/a"), "did you mean alpha"),
        (Needs(site_qos=("alhpa/a",)), "did you mean alpha"),
        (Needs(site_accounts=("dept/p",)), r"--account '\*/dept/p'"),
        (Needs(site_accounts=("alpha/p", "alpha/q")), "several times for alpha"),
    ],
)
def test_a_value_that_would_hold_nowhere_is_refused(needs, complaint):
    with pytest.raises(BrokerError, match=complaint):
        check_site_values(needs, ["alpha", "beta"])


@pytest.mark.parametrize(
    "name",
    [
        "gcc",
        "gcc/12",
        "gcc/default",
        "gcc@12:",
        "gcc+debug",
        "gromacs/2024",
        "apps/R",
        "own/.1.0",
        "g++",
        "x?",
    ],
)
def test_a_module_that_may_load_is_not_missing(name):
    assert Modules.of(NAMES, 0, is_flat=True).first_missing([name]) is None


def test_a_site_is_ruled_out_only_by_a_module_that_it_surely_lacks():
    def reason(loads, modules, **keys):
        first, *_ = assess(Needs(modules=loads), modules=modules, **keys)
        return getattr(first, "reason", "").partition(";")[0]

    flat, hierarchy = (Modules.of(NAMES, 0, is_flat=each) for each in (True, False))
    assert reason(("gcc", "fftw"), flat) == "it has no module fftw"
    assert reason(("gcc/13", "fftw"), hierarchy) == "it has no module gcc/13 (it has gcc/12.2)"
    assert not reason(("gcc", "fftw"), hierarchy)
    assert not reason(("intel?", "fftw"), hierarchy)
    assert not reason(("fftw",), Modules(read_at=0))
    assert not reason(("fftw",), flat, match_modules=False)
