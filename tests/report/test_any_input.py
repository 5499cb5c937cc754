"""Whatever a run's files hold, reading them gives a sound result or one of tfppo's errors."""

import json
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tfppo.errors import UsageError
from tfppo.report import Options
from tfppo.report.comparison import Comparison

QUICK = settings(max_examples=100, deadline=5000)
MONITOR = b'#{"t_start": 1, "env_id": "E"}\nr,l,t\n1,10,1\n'
ODD = ["", " ", '"', "nan", "inf", "-inf", "1e308", "9" * 400, "1,5", "1.000", "True", "\0", "−1"]
CELLS = (
    st.integers(0, 99).map(str) | st.floats().map(str) | st.sampled_from(ODD) | st.text(max_size=3)
)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.just(10**400)
    | st.integers()
    | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=5,
)
NAMES = ["env", "lr", "preset", "nsteps", "nepisodes", "flagfile", "env_kwargs", "noxla", "x"]


@st.composite
def tables(draw, header):
    delimiter = draw(st.sampled_from(",;\t"))
    rows = draw(
        st.lists(st.lists(CELLS, min_size=3, max_size=3) | st.lists(CELLS, max_size=8), max_size=4)
    )
    first = "#" + json.dumps({"t_start": draw(JSON), "env_id": draw(JSON)})
    text = "\n".join([first, *map(delimiter.join, [header, *rows])])
    return (text + draw(st.sampled_from(["", "\n"]))).encode(
        draw(st.sampled_from(["utf-8", "utf-16"]))
    )


def is_sound_or_refused(contents, score="training"):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in contents.items():
            Path(folder, name).write_bytes(content)
        try:
            ((run,),) = Comparison([Path(folder)], Options(score)).groups.values()
        except UsageError as error:
            return Path(folder).name in str(error)
    curve = np.array([run.curve.steps, run.curve.seconds, run.curve.values])
    in_order = (np.diff(run.curve.steps) >= 0).all()
    return np.isfinite(curve).all() and np.isfinite(run.score) and in_order


@QUICK
@given(tables(["r", "l", "t"]) | st.binary(max_size=50).map(MONITOR.__add__) | st.binary())
def test_any_monitor_file(content):
    assert is_sound_or_refused({"monitor.csv": content})


@QUICK
@given(tables(["eprewmean", "total_timesteps", "time_elapsed"]) | st.binary())
def test_any_progress_file(content):
    assert is_sound_or_refused({"progress.csv": content})


@QUICK
@given(
    st.lists(
        st.tuples(st.sampled_from(NAMES), CELLS).map("--{0[0]}={0[1]}".format) | st.text(),
        max_size=4,
    )
)
def test_any_settings(lines):
    assert is_sound_or_refused({"monitor.csv": MONITOR, "config.flags": "\n".join(lines).encode()})


@QUICK
@given(JSON)
def test_any_json(value):
    content = json.dumps({"mean_return": value, "finished": value}).encode()
    contents = {"monitor.csv": MONITOR, "evaluation.json": content, "metadata.json": content}
    assert is_sound_or_refused(contents, "evaluation")
