import subprocess

import pytest

from tests.support import gpucensus, need_program


@pytest.mark.parametrize(("typed", "offered"), [("doc", "doctor"), ("list --qu", "--quick"), ("slurm ver", "verify")])
def test_bash_completes(typed, offered):
    script = f"""{gpucensus("completion", "bash").stdout}
        COMP_WORDS=(gpucensus {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _shtab_gpucensus; echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run([need_program("bash")], input=script, capture_output=True, text=True)
    assert done.stdout.split() == [offered], done.stderr


def test_a_mistyped_env_fails_its_eval():
    assert gpucensus("env", "--typo").stdout == "false\n"
