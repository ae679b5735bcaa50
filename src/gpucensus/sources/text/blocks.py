"""Splitting a ticket into commands and what each printed."""

from __future__ import annotations

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from .commands import Command, parse

_TOOLS = (
    r"lspci|nvidia-smi|rocm-smi|amd-smi|rocminfo|clinfo|vulkaninfo|lstopo|sycl-ls|amdgpu-arch|nvptx-arch|offload-arch"
    r"|rocm_agent_enumerator|lshw|lsmod|dmesg|journalctl|mokutil|uname|ldconfig|printenv|env|id|groups"
)
_OTHERS = (
    r"cat|ls|echo|e?grep|find|head|tail|ldd|readlink|realpath|stat|getent|getfacl|python[\d.]*|pip3?|conda|export|unset"
    r"|modprobe|modinfo|rmmod|dkms|systemctl|docker|podman|kubectl|apptainer|singularity|srun|scontrol|sinfo|slurmd"
    r"|dpkg|rpm|apt|dnf|nvcc|hipcc|cuobjdump|roc-obj-ls|strace|whoami|sudo|for|nvidia-[\w-]+|aticonfig"
    r"|virsh|qm|setpci|xxd|hexdump|strings"
)
_SETUP = r"(?:sudo[ ]|[A-Z_]+=\S*[ ]){0,6}"
_TOOL = rf"{_SETUP}(?:[\w./-]*/)?(?:{_TOOLS})(?:\.exe|-\d+)?"
_PROMPT = re.compile(
    rf"""\n(?:\([\w./-]+\)[ ]?)?(?:
        (?: \[[\w.-]+@[^]\n]{{1,200}}\][ ]?[$\#%]  # [ann@node1 ~]$
          | [\w.-]{{1,40}}@[\w.-]{{1,80}}[: ][^$\#%>\n]{{0,200}}[$\#%>]  # ann@node1:~$
          | (?:PS[ ])?[A-Z]:\\[^>\n]{{0,200}}>
          | (?:Singularity|Apptainer)>
          | (?:~[\w./-]*[ ]?|/[\w./-]*|(?:ba)?sh-[\d.]+)?[$\u276f\u279c](?=[ \n])
          | (?:ba)?sh-[\d.]+\# | CMD:
        )[ ]?(?P<typed>.*)
        # These also begin comments and headings, so a command must follow.
      | (?:/[ ])?[\#%+!][ ]?(?P<likely>{_SETUP}(?:\.{{0,2}}/\w\S*|(?:{_TOOLS}|{_OTHERS})(?=[ \n])).*)
        # With no prompt, only a tool that we know, with options and pipes: "lspci | grep VGA:".
      | (?:(?:\#+[ ])?(?:[Tt]he[ ])?[Oo]utput[ ](?:of|from)[ ])?[`*]{{0,3}}
        (?P<bare>{_TOOL}(?:[ ](?:[-|]|list\b|static\b)[^`\n]*?)?)[`*]{{0,3}}:?(?=\n)
    )""",
    re.VERBOSE,
)
_MATTERS = re.compile(
    rf"\b(?:{_TOOLS}|ldd|modinfo|dkms|pgrep|pidof|docker|podman|kubectl|apptainer|singularity|hipcc|nvcc|clang|torch)\b"
    r"|\b(?:tensorflow|openvino|deviceQuery|strings|readelf|setpci|virsh|qm|aticonfig)\b"
    r"|/(?:dev|sys|proc|modules)\b|\.(?:so|icd|ko|dockerenv|containerenv)|modprobe\.d|OpenCL|vulkan|nvidia|[Xx]\]?org"
    r"|(?:CUDA|NVIDIA|ROCR|HIP|GPU|HSA|ZE|ONEAPI|OCL|RUSTICL|VK|LD|CONDA|SLURM)_|DISPLAY|COMPUTE"
)
_LONGEST_COMMAND = 1000
_ELLIPSIS = re.compile(r"\n[\[(<]? ?(?:\.\.\.+|\u2026|-* ?(?:snip|truncated|cut|omitted)\b.{0,30}) ?[\])>]?\n", re.I)


class Block(Struct, frozen=True):
    """A command, if one was pasted, and the cleaned lines up to the next. Prose and other outputs may be among them."""

    text: str
    command: str = ""
    prompt: str = ""
    closed: bool = False  # another prompt follows, so the output was not cut at its end
    elided: bool = False  # a line such as "..." stands for more

    def narrowed(self, text: str) -> Block:
        return replace(self, text=text, elided=bool(_ELLIPSIS.search(text)))

    def run(self, *programs: str) -> Command | None:
        """The pipeline that ran one of these programs."""
        named = [program for program in programs if program in self.command.lower()]
        commands = parse(self.command) if named else ()
        return next((command for command in commands for name in named if command.after(name) is not None), None)

    def arguments(self, program: str) -> tuple[str, ...]:
        command = self.run(program)
        return (command and command.after(program)) or ()

    def shows(self, program: str, line: str) -> bool:
        """Whether every such line of the program's output is here, as far as can be told."""
        command = self.run(program)
        return (not command or command.shows(line)) and not self.elided

    def unfiltered(self, program: str) -> bool:
        return self.shows(program, "")

    @property
    def silent(self) -> bool:
        return self.closed and self.text == "\n"


def split(text: str) -> Iterator[Block]:
    """`text` is cleaned. Commands that have nothing to do with GPUs only end the block before them."""
    start, command, prompt = 0, "", ""
    for match in _PROMPT.finditer(text):
        group = match.lastgroup or "typed"
        matters = bool(_MATTERS.search(match[group]))
        if not matters and not command:
            continue
        if start or match.start():
            yield Block(text[start : match.start() + 1], command, prompt, closed=bool(prompt) and not match["bare"])
        if matters:
            start, command = match.end(), match[group][:_LONGEST_COMMAND]
            prompt = "" if match["bare"] else text[match.start() + 1 : match.start(group)].strip()
        else:
            start, command, prompt = match.start(), "", ""
    yield Block(text[start:], command, prompt)
