"""Evidence from probing again, with one change to the child's environment."""

from __future__ import annotations

from typing import Literal

from .base import Evidence
from .probes import Api, Probe

#: unset, set: a variable. off-path: a library's folder is passed over. alone: the loader is given only this manifest.
#: supplied: it is given a manifest for this library.
Change = Literal["unset", "set", "off-path", "alone", "supplied"]


class Experiment(Evidence):
    api: Api
    change: Change
    subject: str  # the variable, folder, manifest or library
    variables: dict[str, str | None] = {}  # None unsets
    driver: str | None = None  # the one OpenCL driver to list in a private vendors folder
    outcome: Probe | None = None  # None until it has been run
