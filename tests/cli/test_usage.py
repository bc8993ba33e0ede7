"""What a mistyped command line is told."""

import pytest

from rig.programs import BIN, railyard, run


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["reprot", "--json"], "there is no command 'reprot'; 'railyard --help' lists them"),
        (["--jsn"], "--jsn; see 'railyard --help'"),
        (["show", "map.json"], "map.json; see 'railyard show --help'"),
        (["replay"], "TRACE is required; see 'railyard replay --help'"),
    ],
)
def test_a_mistake_points_to_the_help_that_covers_it(words, advice):
    assert railyard(*words, status=2).stderr.endswith(advice + "\n")


def test_a_program_without_commands_does_not_speak_of_them():
    assert run(BIN / "railyardd", "start", status=2).stderr.endswith("see 'railyardd --help'\n")
