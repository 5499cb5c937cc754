"""Programs are compiled once: in a run, in a process and, through the cache, on a machine."""

import gc
import os
import weakref

import numpy as np
import pytest
import tensorflow as tf

import tfppo
from tests.playground import STEPS, Walk, tiny, weights
from tfppo.backend import compile_cache, sharing
from tfppo.backend.compile_cache import CompileCache
from tfppo.backend.programs import Program


def compiled(shared, name, machine="here", size=10):
    (cache := CompileCache(shared)).offer(machine)
    (cache.private / f"xla_{name}.pb").write_bytes(name.encode() * size)
    cache.keep()


def offered(shared, machine="here"):
    (cache := CompileCache(shared)).offer(machine)
    return {path.name: path.read_bytes() for path in cache.private.iterdir()}


def test_an_entry_reaches_later_launches_on_the_same_kind_of_machine(tmp_path):
    compiled(tmp_path, "a")
    assert offered(tmp_path) == {"xla_a.pb": b"a" * 10}
    assert offered(tmp_path, "elsewhere") == {}


def test_a_damaged_entry_is_dropped(tmp_path):
    compiled(tmp_path, "a")
    next(tmp_path.iterdir()).write_bytes(b"a" * 9)
    assert offered(tmp_path) == {}
    assert not list(tmp_path.iterdir())


def test_the_oldest_entries_go_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(compile_cache, "LIMIT_BYTES", 25)
    (tmp_path / "notes.pb").write_bytes(bytes(100))
    for age, name in enumerate("abc"):
        compiled(tmp_path, name)
        os.utime(next(tmp_path.glob(f"*xla_{name}.pb")), (age, age))
    assert offered(tmp_path).keys() == {"xla_b.pb", "xla_c.pb"}
    assert (tmp_path / "notes.pb").exists()


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    compiled(tmp_path / "file/cache", "a")
    assert offered(tmp_path / "file/cache") == {}


def test_equal_programs_share_a_compilation_but_not_their_variables():
    def adder(amount):
        total = tf.Variable(0.0)
        return Program(lambda x: {"total": total.assign_add(amount * x)}, xla=lambda: True)

    before, one = len(sharing._FUNCTIONS), np.float32(1)
    first, same, other = adder(2.5), adder(2.5), adder(3.5)
    totals = [float(program(one)["total"]) for program in (first, first, same, other)]
    assert totals == [2.5, 5, 2.5, 3.5]
    assert len(sharing._FUNCTIONS) == before + 2


def test_a_second_agent_compiles_nothing_repeats_the_first_and_is_freed():
    def learned():
        with tfppo.PPO(Walk, tiny(eager=False, recompute_advantages=False)) as agent:
            agent.learn(STEPS)
        return weights(agent), weakref.ref(agent.policy), len(sharing._FUNCTIONS)

    def graphs():
        gc.collect()
        return sum(isinstance(each, tf.Graph) for each in gc.get_objects())

    first, _, programs = learned()
    before = graphs()
    second, policy, programs_now = learned()
    np.testing.assert_equal(second, first)
    assert graphs() <= before
    assert (programs_now, policy()) == (programs, None)


def test_a_large_pass_leaves_xla_and_the_run_records_it():
    def recorded(**settings):
        return tfppo.PPO(Walk, tiny(eager=False, hidden_sizes=(256, 256), **settings)).config.xla

    tf.function(tf.square, jit_compile=True)(2.0)  # As eager ops do, where they are not hurried.
    assert recorded() is None
    assert recorded(nsteps=4096, nminibatches=1) is False
    assert recorded(nsteps=4096, nminibatches=1, microbatch_size=64) is None


def test_what_xla_cannot_compile_runs_without_it_down_to_the_parts():
    def double(x):
        return tf.numpy_function(lambda x: 2 * x, [x], tf.float32)

    part = Program(double, xla=lambda: True)
    with pytest.warns(UserWarning, match="Running without XLA"):
        assert Program(part, xla=lambda: True)(np.float32(2)) == 4
    with pytest.raises(tfppo.UsageError, match="xla=False"):
        Program(part)(np.float32(2))
