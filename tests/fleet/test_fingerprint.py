from msgspec import Struct
from msgspec.structs import asdict, replace

from gpucensus.fleet.fingerprint import fingerprint
from gpucensus.fleet.specimen import Specimen
from tests.clusters import SLOTS, h100_node, with_api_device


def test_equal_nodes_have_one_fingerprint():
    assert len({fingerprint(h100_node(seed)) for seed in range(20)}) == 1


def mutants(value):
    """Each copy with one value changed."""
    if isinstance(value, Struct):
        yield from (replace(value, **{name: new}) for name, old in asdict(value).items() for new in mutants(old))
    elif isinstance(value, tuple):
        for place in sorted({0, len(value) - 1} if len(value) > 8 else range(len(value))):
            yield from ((*value[:place], new, *value[place + 1 :]) for new in mutants(value[place]))
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield from {0, value + 1, value * 2} - {value}
    elif isinstance(value, str):
        yield from {"", value + "0", value.upper(), value.removeprefix("GPU-")} - {value}


def test_no_change_that_the_fingerprint_overlooks_changes_the_profile():
    node = h100_node(slots=SLOTS[:2])
    mark, profile = fingerprint(node), Specimen(node).profile
    overlooked = [mutant for mutant in mutants(node) if fingerprint(mutant) == mark]
    assert len(overlooked) > 20
    assert all(Specimen(mutant).profile == profile for mutant in overlooked)


def test_which_uuids_are_equal_still_counts():
    node = h100_node()
    assert fingerprint(with_api_device(node, "cuda", SLOTS[0], uuid=node.nvidia.gpus[1].uuid)) != fingerprint(node)


def test_a_mask_that_names_one_nodes_uuid_sets_that_node_apart():
    mask = {"CUDA_VISIBLE_DEVICES": h100_node(1).nvidia.gpus[0].uuid}
    assert len({fingerprint(replace(h100_node(seed), environment=mask)) for seed in (1, 2)}) == 2
