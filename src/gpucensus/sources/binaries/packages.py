"""Finding an installed Python package, of any interpreter, without importing it."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from importlib import metadata, util

from gpucensus.model.binaries import Package
from gpucensus.model.errors import InputError
from gpucensus.model.limits import TIMEOUT

from .files import read_files, read_folder

# Only that interpreter knows its own path and its editable installs. Finding a top-level name runs none of its code.
_ASK = """
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, json
spec = importlib.util.find_spec(sys.argv[1])
places = spec and list(spec.submodule_search_locations or [spec.origin or ""])
print("\\ngpucensus:" + json.dumps([sys.path, places or []]))
"""


def read_package(name: str, python: str | None = None, timeout: float = TIMEOUT) -> Package:
    """`name` is what `import` or `pip install` takes. Without `python`, it is looked for in this interpreter."""
    if not re.fullmatch(r"\w[\w-]*(\.[\w-]+)*", name):
        raise InputError(f"{name!r} is not the name of a Python package")
    top, *inner = name.split(".")
    search_path, homes = _ask(python, top, timeout) if python else _look(top)
    places = [place for home in homes if os.path.isabs(home) and os.path.exists(place := os.path.join(home, *inner))]
    distribution = next(iter(metadata.distributions(name=name, path=search_path)), None)
    version = distribution.version if distribution else None
    if places:
        found = [read_folder(place) if os.path.isdir(place) else read_files([place]) for place in places]
        found += [read_folder(libraries) for place in places if os.path.isdir(libraries := f"{place}.libs")]
        return Package(name, places[0], version, tuple(binary for binaries in found for binary in binaries))
    if distribution and distribution.files:
        paths = [os.path.normpath(str(file.locate())) for file in distribution.files]
        return Package(name, str(distribution.locate_file("")), version, tuple(read_files(paths)))
    hint = "" if python else "; --python names another interpreter"
    raise InputError(f"the package {name} is not installed for {python or sys.executable}{hint}")


def _look(name: str) -> tuple[list[str], list[str]]:
    try:
        spec = util.find_spec(name)
    except ValueError:  # imported already, and without a spec
        spec = None
    return sys.path, list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []


def _ask(python: str, name: str, timeout: float) -> tuple[list[str], list[str]]:
    try:
        done = subprocess.run(
            [python, "-c", _ASK, name], stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, check=False
        )
    except OSError as error:
        raise InputError(f"{python}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{python} did not answer within {timeout:g} s") from None
    # A start-up file may print too.
    answer = re.search(rb"^gpucensus:(\[\[.*\]\])\r?$", done.stdout, re.MULTILINE)
    if not answer:
        raise InputError(f"{python} is not a working Python 3 interpreter")
    search_path, places = json.loads(answer[1])
    return search_path, places
