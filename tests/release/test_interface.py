"""A program written against a release keeps working: its names, arguments and flags."""

import functools
import json
import re
from pathlib import Path

import pytest

import tfppo
from tests.release import record
from tfppo.cli import compare, evaluate, export, report, train

FOLDER = Path(__file__).with_name("0.1.0")
RELEASE = json.loads((FOLDER / "expected.json").read_text())
#: Of the names that the release had, those that its docs mention, and each command's flags.
DOCUMENTED = json.loads((FOLDER / "documented.json").read_text())


@pytest.mark.parametrize("name", DOCUMENTED["names"])
def test_a_name_takes_the_arguments_that_it_took(name):
    thing = functools.reduce(getattr, name.split("."), tfppo)
    before, now = RELEASE["interface"][name] or [], record.parameters(thing) or []

    def positional(parameters):
        return [name for name, kind, _ in parameters if kind == "POSITIONAL_OR_KEYWORD"]

    def required(parameters):
        return {name for name, kind, needed in parameters if needed and "VAR" not in kind}

    assert positional(now)[: len(positional(before))] == positional(before)
    assert {each[0] for each in before} <= {each[0] for each in now}
    assert required(now) <= required(before)


def test_every_setting_keeps_its_default():
    assert RELEASE["settings"].items() <= tfppo.Config().as_text().items()


@pytest.mark.parametrize("command", [train, evaluate, export, compare, report])
def test_a_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit):
        command.main(["--help"])
    flags = re.findall(r"(?m)^  --(?:\[no\])?(\w+)", capsys.readouterr().out)
    assert set(DOCUMENTED["flags"][command.__name__]) <= set(flags)


@pytest.mark.parametrize("path", DOCUMENTED["imports"])
def test_a_documented_import_path_works(path):
    module, _, name = path.partition(":")
    assert hasattr(__import__(module, fromlist=["_"]), name or "__name__")
