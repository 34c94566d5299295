"""What a person reads, with no daemon."""

import pytest

from broker.cli.main import main
from broker.cli.spec_text import spec_fields
from broker.cli.wording import state_and_reason
from broker.model.resources import Needs
from broker.model.spec import JobSpec


@pytest.mark.parametrize(
    ("state", "reason", "told"),
    [
        ("done", None, "done"),
        ("held", "held on request", "held on request"),
        ("draining", "it is draining; resume it", "draining; resume it"),
        ("waiting", "it is full", "waiting: it is full"),
    ],
)
def test_a_reason_does_not_repeat_the_state(state, reason, told):
    assert state_and_reason({"state": state, "reason": reason}) == told


def test_a_description_shows_only_what_was_asked_for():
    fields = spec_fields(JobSpec(("true",), needs=Needs(pack=True, sites=("a", "b"))))
    assert {key: value for key, value in fields.items() if value not in (None, "", [])} == {
        "command": "true",
        "sites": "a, b",
        "pack": "yes",
    }


@pytest.mark.parametrize("words", [["ps", "-n", "0"], ["ps", "-n", "few"], ["events", "--after", "-5"]])
def test_a_bad_number_is_refused_by_its_option(words, capsys):
    assert main(words) == 2
    said = capsys.readouterr().err
    assert words[1] in said and f"{words[2]!r} is not a whole number" in said
