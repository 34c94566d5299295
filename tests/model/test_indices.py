"""Indices behave as a set of numbers, however they are kept."""

import operator
import random

import msgspec
import pytest

from broker.model.indices import Indices


def any_indices(chance):
    """Return a range with a step or without, from which some indices have been taken."""
    first, step = chance.randrange(12), chance.choice((1, 1, 2, 3, 4, 6))
    numbers = range(first, first + chance.randrange(1, 40), step)
    gaps = {each for each in numbers if chance.random() < chance.choice((0, 0.2, 2))}
    return Indices(((first, numbers[-1]),), step) - Indices.of(gaps), set(numbers) - gaps


@pytest.mark.parametrize("combine", [operator.or_, operator.and_, operator.sub])
def test_indices_combine_as_sets_do(combine):
    chance = random.Random(1)
    for _ in range(1500):
        (left, its_left), (right, its_right) = any_indices(chance), any_indices(chance)
        result, expected = combine(left, right), sorted(combine(its_left, its_right))
        assert (list(result), len(result), bool(result)) == (expected, len(expected), bool(expected))
        assert [each for each in range(55) if each in result] == expected
        assert result.rank(20) == sum(each < 20 for each in expected)
        assert not result or (result.is_well_formed and Indices.parse(str(result)) == result)
        assert (left == right, left != right) == (its_left == its_right, its_left != its_right)


def test_a_large_range_with_a_step_is_one_run_and_equals_its_list():
    stepped, listed = Indices.parse("1-100000:2"), Indices.of(range(1, 100_000, 2))
    assert (stepped.runs, str(stepped)) == (((1, 99_999),), "1-99999:2")
    assert stepped == listed
    assert hash(stepped) == hash(listed)
    assert msgspec.json.decode(msgspec.json.encode(stepped), type=Indices).runs == stepped.runs


def test_indices_without_a_step_are_written_as_runs_alone():
    assert msgspec.json.encode(Indices.parse("1-5,10-14:4")) == b'{"runs":[[1,5],[10,10],[14,14]]}'


@pytest.mark.parametrize(
    ("runs", "step"),
    [((), 1), (((1, 4),), 2), (((1, 3), (6, 8)), 2), (((1, 3), (5, 7)), 2), (((5, 6), (1, 2)), 1)],
)
def test_runs_that_break_the_rules_are_noticed(runs, step):
    assert not Indices(runs, step).is_well_formed
