"""contrib/completion.bash, driven as readline would."""

import pytest

from rig.programs import BIN, SOURCE, run

COMPLETE = """. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
_railyard "$1"; echo "${COMPREPLY[@]}" """


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["do"], "doctor"),
        (["doctor", "--j"], "--json"),
        (["export", "--format", "t"], "tree"),
        (["export", "--format", "=", "b"], "block"),
        (["check", "--map", ""], ""),
    ],
)
def test_offers_commands_options_and_their_values(words, offered):
    script = SOURCE / "contrib" / "completion.bash"
    assert run("bash", "-c", COMPLETE, script, BIN / "railyard", *words).stdout.strip() == offered
