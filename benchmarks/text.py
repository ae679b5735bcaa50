"""Reading a large log: 10 MB, and 50 MB against that. The log mixes a kernel's, a trainer's and a monitor's lines."""

import tempfile
from itertools import count
from pathlib import Path

from measure import GPUCENSUS, compare, report

LINES = (
    "[{n:>7}.{n:06}] audit: type=1400 apparmor=ALLOWED operation=open profile=worker name=/srv/data/{n}.bin pid={n}",
    "Mar  3 08:14:{s:02} node1 systemd[1]: Started Session {n} of User ann.",
    "2025-03-03 08:14:{s:02},120 INFO trainer: step {n} loss 0.{n} lr 3e-4 tokens/s 41{s:02} on device cuda:0",
    "Epoch {s}: 45%|####5     | {n}/900000 [01:12<01:28, 6.2it/s, loss=0.{n}]",
    '  File "/opt/venv/lib/python3.12/site-packages/trainer/loop.py", line {n}, in run_step',
    "[2025-03-03T08:14:{s:02}.114] [{n}.batch] slurmd: debug:  done with job",
)
RARE = """GPU 0: NVIDIA A10 (UUID: GPU-64b0f3c9-1d8e-7a52-e936-c5027fd8a41b)
[{n:>7}.000000] NVRM: Xid (PCI:0000:01:00): 79, pid={n}, GPU has fallen off the bus."""
#: Text that is all near misses, or all empty. Eight times as much should take at most eight times as long.
DENSE = {
    "one endless line": "BAR 1: assigned ",
    "near misses": "cuInit /dev/kfd a.so No such file or directory\n",
    "empty lines": "\n",
}


def write_log(path: Path, megabytes: int) -> None:
    with path.open("w") as file:
        for n in count():
            file.write("\n".join((*LINES, RARE) if n % 500 == 0 else LINES).format(n=n, s=n % 60) + "\n")
            if n % 100 == 0 and file.tell() >= megabytes * 1_000_000:
                return


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        commands = {}
        for megabytes in (10, 50):
            write_log(path := Path(folder, f"{megabytes}.log"), megabytes)
            commands[f"doctor, {megabytes} MB"] = [GPUCENSUS, "doctor", "--json", "--from", str(path)]
        report(compare(commands, rounds=3), "doctor, 10 MB")
        for name, unit in DENSE.items():
            commands = {}
            for megabytes in (1, 8):
                path = Path(folder, f"dense{megabytes}.log")
                path.write_text(RARE.format(n=0) + "\n" + unit * (megabytes * 1_000_000 // len(unit)))
                commands[f"{name}, {megabytes} MB"] = [GPUCENSUS, "doctor", "--json", "--from", str(path)]
            report(compare(commands, rounds=3), f"{name}, 1 MB")


if __name__ == "__main__":
    main()
