"""Any bytes or data in a checkpoint's place give an agent's state or one of our errors."""

import contextlib
import copy
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tfppo
from tfppo.checkpoint import store
from tfppo.storage import archive

GOOD = Path(__file__).parents[1] / "release/0.1.0/cartpole/agent.ckpt"
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
ARRAYS = arrays.arrays(arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes())
DATA = st.recursive(
    LEAVES | ARRAYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
    max_leaves=6,
)


def packed(data):
    archive.write(file := io.BytesIO(), data)
    return file.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("any") / "agent.ckpt"

    def read(content):
        path.write_bytes(content)
        with contextlib.suppress(tfppo.UsageError):
            state = store.read(path)
            return state.config, state.policies

    return read


@settings(max_examples=50)
@given(DATA)
def test_data_reads_back(data):
    np.testing.assert_equal(archive.read(io.BytesIO(packed(data))), data)


@given(st.floats(0, 1), st.integers(0, 50), st.binary(max_size=50))
def test_damage_is_refused_or_harmless(read, where, removed, inserted):
    content = GOOD.read_bytes()
    at = int(where * len(content))
    result = read(content[:at] + inserted + content[at + removed :])
    if result is not None:
        np.testing.assert_equal(result, read(content))


@settings(max_examples=50)
@given(st.data(), DATA)
def test_any_entry_may_be_anything(read, choices, value):
    data = node = copy.deepcopy(store.read(GOOD).to_data())
    while True:
        key = choices.draw(st.sampled_from(list(node)))
        if not (isinstance(node[key], dict) and node[key] and choices.draw(st.booleans())):
            break
        node = node[key]
    node[key] = value
    result = read(packed(data))
    assert result is None or isinstance(result[0], tfppo.Config)
