"""Native jobs have readable names, and only broker's own are recognised by them."""

import pytest

from broker.adapters.job_names import label_for, native_name, with_token_as_name
from broker.model.native import NativeJob, Phase

TOKEN = "b0123456789abcd"


def recognised(name):
    return with_token_as_name(NativeJob(id="1", name=name, phase=Phase.RUNNING)).name


@pytest.mark.parametrize(
    ("title", "numbers", "label"),
    [
        ("train.py", [12], "train_py-12"),
        ("Größe für $(x) 'y'\n", [12], "Gro_e_fur_x_y-12"),
        ("3d-fold", [12, 15, 13], "job_3d-fold-12to15"),
        ("実験", [12], "job-12"),
        ("x" * 500, [12], "x" * 32 + "-12"),
    ],
)
def test_any_title_gives_a_plain_name_that_leads_to_the_token(title, numbers, label):
    assert label_for(title, numbers) == label
    assert recognised(native_name(label, TOKEN)) == TOKEN


def test_a_name_built_from_one_of_ours_is_not_ours():
    ours = native_name("train-12", TOKEN)
    for name in (f"post-{ours}", f"{ours}-post", f"{ours}2", f"post-{TOKEN}", ours.replace("12", "13", 1)):
        assert recognised(name) == name


def test_a_job_that_an_older_daemon_named_by_its_token_is_still_ours():
    assert recognised(TOKEN) == TOKEN
