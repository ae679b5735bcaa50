import pytest
from ClusterShell.NodeSet import NodeSet
from hypothesis import given
from hypothesis import strategies as st

from gpucensus.model.nodenames import fold_names


@pytest.mark.parametrize(
    ("names", "folded"),
    [
        ("gpu203 gpu017", "gpu[017,203]"),
        ("n10 n8 n9 n1", "n[1,8-10]"),
        ("n099 n100 login", "login,n[099-100]"),
        ("n1 n02 n03", "n[1,02-03]"),
        ("r1n1 r1n2 r2n1", "r1n[1-2],r2n1"),
        ("n1.hpc n2.hpc n", "n,n[1-2].hpc"),
    ],
)
def test_names_fold(names, folded):
    assert fold_names(names.split()) == folded


@given(st.sets(st.from_regex(r"[ab](0?[0189]{1,2})?(-x)?", fullmatch=True), min_size=1))
def test_clustershell_reads_back_the_same_names(names):
    assert set(NodeSet(fold_names(names))) == names
