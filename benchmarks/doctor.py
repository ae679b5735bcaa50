"""`doctor` against `list`, which only asks the APIs, and `check`, which also computes once."""

import os

from measure import GPUCENSUS, compare, report


def main() -> None:
    commands = {name: [GPUCENSUS, name] for name in ("list", "check", "snapshot", "doctor")}
    if python := os.environ.get("GPUCENSUS_TORCH_PYTHON"):
        commands["doctor --package torch"] = [GPUCENSUS, "doctor", "--package", "torch", "--python", python]
    report(compare(commands, rounds=5), "list")


if __name__ == "__main__":
    main()
