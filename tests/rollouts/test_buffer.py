"""The buffer's operations, against NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from tfppo import Buffer, UsageError


@pytest.fixture
def buffer():
    """4 of 5 steps of 3 lanes. Row `i` holds `i` and `[i, -i]`."""
    buffer = Buffer(5, 3)
    buffer.register("number")
    buffer.register("pair", 2, "int64")
    for step in np.arange(12).reshape(4, 3):
        buffer.add({"number": step, "pair": np.stack([step, -step], axis=1)})
    return buffer


def test_steps_are_read_back_from_variables(buffer):
    assert isinstance(buffer["pair"], tf.Variable)
    assert buffer.read("number").numpy().tolist() == np.arange(12).reshape(4, 3).tolist()
    assert buffer.read("pair")[3, 1].numpy().tolist() == [10, -10]


def test_a_whole_key_is_written_and_clearing_keeps_the_keys(buffer):
    buffer.write("number", np.full((4, 3), 7))
    assert buffer.read("number").numpy().sum() == 7 * 12
    buffer.clear()
    assert (list(buffer), buffer.size, buffer["number"].numpy().any()) == (["number", "pair"], 0, 0)
    buffer.write("number", np.ones((2, 3)))
    assert buffer.size == 2


def test_padding_counts_in_no_summary_or_batch(buffer):
    buffer.register("valid", dtype=bool)
    buffer.write("valid", np.arange(12).reshape(4, 3) % 2 == 1)
    odd = [1, 3, 5, 7, 9, 11]
    expected = {"mean": 6, "std": pytest.approx(np.std(odd)), "min": 1, "max": 11}
    assert buffer.summary("number") == {"number": expected}
    assert sorted(buffer.sample(6)["number"].numpy()) == odd
    assert sorted(np.concatenate([batch["number"] for batch in buffer.minibatches(4)])) == odd


def test_minibatches_are_even_shuffled_and_keep_rows_together(buffer):
    batches = list(buffer.minibatches(11, seed=0))
    order = np.concatenate([batch["number"] for batch in batches]).tolist()
    assert [len(batch["number"]) for batch in batches] == [6, 6]
    assert order != sorted(order) == list(range(12))
    assert np.concatenate([batch["pair"][:, 0] for batch in batches]).tolist() == order


def test_a_random_batch_follows_its_seed(buffer):
    one, again, other = (buffer.sample(5, seed)["number"].numpy().tolist() for seed in (1, 1, 2))
    assert one == again != other


def test_growing_keeps_the_rows(buffer):
    buffer.reserve(9)
    assert buffer["pair"].shape == (9, 3, 2)
    assert buffer.read("number").numpy().sum() == sum(range(12))


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "float64",
    ],
)
def test_every_dtype_is_stored_as_it_is(dtype):
    buffer = Buffer(1, 2)
    buffer.register("x", (), dtype)
    buffer.add({"x": [0, 1]})
    buffer.reserve(2)
    buffer.write("x", [[1, 1]])
    taken = buffer.sample(2)["x"].numpy()
    assert (taken.dtype, taken.tolist()) == (dtype, [1, 1])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b: b.register("pair"), "Duplicate key 'pair'"),
        (lambda b: b.register("x", (-1,)), "Wrong shape or dtype"),
        (lambda b: b.register("x", (), "text"), "Wrong shape or dtype"),
        (lambda b: b.register("x", (10**6, 10**6)), r"needs at least 55,879\.4 GB"),
        (lambda b: b.read("nubmer"), "Unknown key 'nubmer'.*Did you mean number"),
        (lambda b: b.add({"number": [1, 1, 1], "x": [1, 1, 1]}), "Unknown key 'x'"),
        (lambda b: b.add({"number": [1, 1, 1], "pair": [1, 2, 3]}), r"Wrong shape.*not \(3, 2\)"),
        (lambda b: b.write("number", np.ones((3, 3))), r"Wrong shape.*not \(4, 3\)"),
        (lambda b: b.write("number", np.ones((6, 3))), "Overflow"),
        (lambda b: [b.add({"number": [0, 0, 0]}) for _ in range(2)], "Overflow"),
        (lambda b: b.sample(13), "holds 12"),
        (lambda b: b.minibatches(0), "at least 1 row"),
    ],
)
def test_a_mistake_says_what_it_is_and_writes_nothing(buffer, mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake(buffer)
    assert buffer["number"].numpy().sum() == sum(range(12))
