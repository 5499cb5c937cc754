"""Flagfiles as people save and type them."""

import pytest
from hypothesis import given
from hypothesis import settings as settings_of
from hypothesis import strategies as st

from tfppo import Config, UsageError
from tfppo.cli import settings
from tfppo.config import flagfile

CLEAN = '--num_env=4\n--lr=lambda f: 3e-4*f\n--noclip_value\n--env_kwargs={"é": "a #b"}\n'
EXPECTED = Config(num_env=4, lr="lambda f: 3e-4*f", clip_value=False, env_kwargs={"é": "a #b"})


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_any_encoding_and_line_ending(tmp_path, encoding, newline):
    (tmp_path / "f").write_bytes(CLEAN.replace("\n", newline).encode(encoding))
    assert flagfile.read(tmp_path / "f") == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "  --num_env = 4  # it's four --really\n\n// a remark\n--lr = 'lambda f: 3e-4*f' # decays\n"
        """--noclip_value # off\n--env_kwargs={"é": "a #b"} # JSON""",
        """num-env: 4# four\n–lr “lambda f: 3e-4*f”\nCLIP_VALUE=False\n"""
        """-env_kwargs='{"é": "a #b"}'""",
        """--num_env 4 --lr="lambda f: 3e-4*f" \\\n "--no-clip-value" --env_kwargs={"é": "a #b"}""",
    ],
)
def test_loose_typing(tmp_path, text):
    (tmp_path / "f").write_text(text, encoding="utf-8")
    assert flagfile.read(tmp_path / "f") == EXPECTED


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--nstep=3", "line 2: There is no flag --nstep. Did you mean --nsteps"),
        ("--gamma=0,99", "line 2: `gamma=0,99` cannot be used: it must be a number"),
        ("--gamma", "line 2: --gamma needs a value"),
        ("[train]", "line 2: Expected --name=value"),
        ("--flagfile=f", "includes itself"),
        ("--flagfile=absent", "Cannot read the flagfile absent"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, line, message):
    (tmp_path / "f").write_text(f"--seed=1\n{line}\n")
    with pytest.raises(UsageError, match=message):
        flagfile.read(tmp_path / "f")


def test_later_files_override_earlier_ones_and_those_that_they_include(tmp_path):
    (tmp_path / "base").write_text("--seed=1\n--gamma=0.1\n--nsteps=8\n--lam=0.1")
    (tmp_path / "a").write_text("--flagfile=base\n--gamma=0.2\n--lam=0.2")
    (tmp_path / "b").write_text("--lam=0.3\n--nepisodes=2")
    arguments = [f"--flagfile={tmp_path / 'a'}", "--eager", "--flagfile", str(tmp_path / "b")]
    paths, others = settings.find_flagfiles(arguments)
    config = settings.merged(paths, Config())
    assert (config, others) == (Config(seed=1, gamma=0.2, lam=0.3, nepisodes=2), ["--eager"])


@given(st.text(" #-=:\\/aé'", min_size=1))
def test_a_written_value_reads_back(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "written.flags"
    path.write_text(flagfile.render({"save_path": value}), encoding="utf-8")
    assert flagfile.read(path).save_path == value


LINES = st.builds(
    "--{}={}".format,
    st.sampled_from([*Config().as_text(), "flagfile"]),
    st.text("019.,-e:/{}[]\"' #fλ*(lambd", max_size=12) | st.text(max_size=5),
)


@settings_of(max_examples=300)
@given(st.binary() | st.lists(LINES, max_size=3).map(lambda lines: "\n".join(lines).encode()))
def test_any_file_gives_settings_that_read_back_or_one_of_our_errors(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.flags"
    path.write_bytes(content)
    try:
        config = flagfile.read(path)
    except UsageError:
        return
    assert Config(**config.as_text()).as_text() == config.as_text()
