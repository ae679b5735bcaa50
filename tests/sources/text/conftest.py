import textwrap

import pytest

import gpucensus


@pytest.fixture
def paste(tmp_path):
    """Loads text, or bytes, as `--from` would."""

    def load(content):
        path = tmp_path / "ticket.txt"
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return gpucensus.load(path)

    return load


@pytest.fixture
def gpus(paste):
    """These fields of each GPU that the text shows."""

    def listed(content, *fields):
        found = gpucensus.devices(paste(content), kind="gpu")
        return [tuple(getattr(gpu, field) for field in fields) for gpu in found]

    return listed
