import logging

from broker.daemon.log_repeats import ALWAYS, HOURLY, QUIET_S, RepeatFilter


def passed(*entries):
    repeats, lines = RepeatFilter(), []
    for created, level, text, extra in entries:
        record = logging.makeLogRecord(
            {"msg": "%s", "args": (text,), "levelno": level, "created": created, **extra}
        )
        lines += [record.getMessage()] if repeats.filter(record) else []
    return lines


def test_a_lasting_fault_is_logged_once_an_hour_with_its_count():
    entries = [(at, logging.ERROR, "100% full", {}) for at in range(QUIET_S + 9)]
    entries.insert(5, (5, logging.ERROR, "another", {}))
    assert passed(*entries) == [
        "100% full",
        "another",
        f"100% full (and {QUIET_S - 1} times since it was last logged)",
    ]


def test_a_caller_may_overrule_the_level():
    kinds = [(logging.INFO, "deed", {}), (logging.INFO, "look", HOURLY), (logging.WARNING, "down", ALWAYS)]
    assert passed(*[(0, *each) for each in kinds * 2]) == ["deed", "look", "down", "deed", "down"]
