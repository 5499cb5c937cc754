"""A program written against a release keeps working: its names, arguments and flags."""

import functools
import importlib
import json
import re
from pathlib import Path

import pytest

import tfppo
from tests.release import record


def read(name):
    paths = sorted(Path(__file__).parent.glob(f"*/{name}"))
    return {path.parent.name: json.loads(path.read_text()) for path in paths}


RELEASES = read("expected.json")
#: Of the names that each release had, those that its docs mention, and each command's flags.
DOCUMENTED = read("documented.json")


def documented(kind):
    return [(release, name) for release, found in DOCUMENTED.items() for name in found[kind]]


@pytest.mark.parametrize(("release", "name"), documented("names"))
def test_a_name_takes_the_arguments_that_it_took(release, name):
    thing = functools.reduce(getattr, name.split("."), tfppo)
    before, now = RELEASES[release]["interface"][name] or [], record.parameters(thing) or []

    def positional(parameters):
        return [name for name, kind, _ in parameters if kind == "POSITIONAL_OR_KEYWORD"]

    def required(parameters):
        return {name for name, kind, needed in parameters if needed and "VAR" not in kind}

    assert positional(now)[: len(positional(before))] == positional(before)
    assert {each[0] for each in before} <= {each[0] for each in now}
    assert required(now) <= required(before)


@pytest.mark.parametrize("release", RELEASES)
def test_every_setting_keeps_its_default(release):
    before = RELEASES[release]["settings"] | {"safe_mode": ""}  # CHANGELOG.md has the step.
    assert before.items() <= tfppo.Config().as_text().items()


@pytest.mark.parametrize(("release", "command"), documented("flags"))
def test_a_command_keeps_its_flags(release, command, capsys):
    with pytest.raises(SystemExit):
        importlib.import_module(command).main(["--help"])
    flags = re.findall(r"(?m)^  --(?:\[no\])?(\w+)", capsys.readouterr().out)
    assert set(DOCUMENTED[release]["flags"][command]) <= set(flags)


@pytest.mark.parametrize(("release", "path"), documented("imports"))
def test_a_documented_import_path_works(release, path):
    module, _, name = path.partition(":")
    if "lander" in module:
        pytest.importorskip("Box2D")
    assert hasattr(__import__(module, fromlist=["_"]), name or "__name__")
