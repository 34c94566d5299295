"""A sample of what `make histories` plays, and proof that it can fail."""

import os
import subprocess
import sys

import pytest

from tests.faults import histories
from tests.faults.mistakes import MISTAKES, MOST_HISTORIES, histories_to_catch

# The quick suite tries one mistake for each promise, because the others take a minute together.
QUICK = {
    "sweep_what_was_not_given_up",
    "repeat_an_upload_after_doubt",
    "accept_a_cut_off_download",
    "believe_an_id_without_its_token",
    "cancel_a_remembered_id",
    "open_every_raced_ticket",
}


def test_every_promise_holds_while_every_kind_of_fault_happens():
    happened, failures = histories.play(range(1000))
    assert not failures
    assert not histories.never_happened(happened)


def test_rare_histories_keep_the_promises():
    """In one, a restored job's directory is gone while its pilot runs. In the other, a pilot is unlisted."""
    assert not histories.play([19407, 19666])[1]


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in MISTAKES]
)
def test_a_broken_rule_is_caught(name):
    assert histories_to_catch(name), f"{MOST_HISTORIES} histories did not catch it"


def test_a_failure_names_the_command_that_tells_its_history():
    make_patch, _ = MISTAKES["open_every_raced_ticket"]
    with make_patch():
        _, failures = histories.play(range(30))
        seed, failure = next(iter(failures.items()))
        assert f"--tell {seed}" in failure
        with pytest.raises(AssertionError) as retold:
            histories.Traced(seed, (lines := []).append).play()
    assert repr(retold.value) in failure
    assert any("starts job 1" in line for line in lines)


def test_a_seed_gives_the_same_history_in_every_process(pytestconfig):
    tell = "from tests.faults.trace import Traced\nfor seed in range(15): Traced(seed, print).play()"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", tell], cwd=pytestconfig.rootpath, env=os.environ | {"PYTHONHASHSEED": salt}
        )
        for salt in "12"
    )
    assert first == second and b"done" in first
