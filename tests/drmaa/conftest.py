import pytest

from tests.drmaa.account import installed_python, ordinary_user


@pytest.fixture(scope="session")
def python_with_wheel():
    with installed_python() as python:
        yield python


@pytest.fixture
def account(python_with_wheel):
    with ordinary_user(python_with_wheel) as account:
        yield account
