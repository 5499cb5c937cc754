import pytest

from tfppo.errors import with_flags


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("Raise `lr`, or set `lr=0.1`.", "Raise --lr, or set --lr=0.1."),
        ("`xla=False` or `xla=True`", "--noxla or --xla"),
        ("`network='lstm'`, `network=None`", "--network=lstm, --network="),
        ("`lr='lambda f: f'`", "--lr='lambda f: f'"),
        ("`callbacks=[]`", "--callbacks=[]"),
        ("`other` stays, like lr", "`other` stays, like lr"),
    ],
)
def test_a_command_spells_settings_as_flags(python, command):
    assert with_flags(python, {"lr", "xla", "network", "callbacks"}) == command
