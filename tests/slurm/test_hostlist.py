import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpucensus.slurm.hostlist import contains, expand, fold

stems, endings = st.sampled_from(["gpu", "r1n", "x"]), st.sampled_from(["", "-ib"])
names = st.tuples(stems, st.text("0123456789", max_size=3), endings).map("".join)


@given(st.sets(names, min_size=1), names)
def test_folding_keeps_exactly_the_names(members, other):
    folded = fold(members)
    assert sorted(expand(folded)) == sorted(members)
    assert all(contains(folded, name) for name in members)
    assert contains(folded, other) == (other in members)


def test_runs_become_ranges():
    assert fold(["gpu003", "gpu001", "gpu002", "gpu010", "n9", "n10", "login"]) == "gpu[001-003,010],n[9-10],login"


@pytest.mark.parametrize("text", ["n[1-", "n[3-1]", "n[]", "n[a]", "n[1,,2]", "n]", "n[[1]]"])
def test_a_malformed_range_names_nothing(text):
    assert expand(text) is None
    assert not contains(text, "n1")


def test_a_huge_range_is_searched_but_not_expanded():
    text = "r[1-999999999]n[0001-999999999]"
    assert expand(text) is None
    assert expand("[0-9]" * 5000) is None
    assert contains(text, "r77n0012")
    assert not contains(text, "r77n12")


@given(st.text("n01-9[], ", max_size=16))
def test_any_range_contains_what_it_expands_to(text):
    assert all(contains(text, name) for name in expand(text, 50) or ())
