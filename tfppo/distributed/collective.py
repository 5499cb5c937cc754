"""A cluster of several workers, on the collectives of `MultiWorkerMirroredStrategy`.

The strategy starts the servers and watches their heartbeats. Variables stay plain: workers that
apply the same summed gradient to the same weights stay the same.
"""

import contextlib
import faulthandler
import functools
import re
import signal
from collections.abc import Callable, Hashable, Iterator

import numpy as np
import tensorflow as tf

from tfppo.backend import private
from tfppo.distributed.topology import Topology
from tfppo.errors import ClusterError, UsageError
from tfppo.maths.loops import joined, split_like
from tfppo.ppo.cluster import Cluster, Nest, Value
from tfppo.storage import archive

#: Workers start at different times, so the wait for them is never shorter than this.
_JOIN_SECONDS = 30.0
#: `gather` needs a second round only for values of more 8-byte words than this.
_SMALL_WORDS = 1024
#: Far above the group and instance keys that strategies hand out.
_FIRST_KEY = 2**30


class Collective(Cluster):
    """Waits for the other workers. One that is silent for `timeout` seconds counts as lost."""

    def __init__(self, topology: Topology, timeout: float) -> None:
        self.rank, self.size = topology.rank, len(topology.addresses)
        self._engine = _Engine.current = _Engine.current or _Engine(topology, timeout)

    def sum(self, tensors: Nest) -> Nest:
        parts = self._engine.run(_summed, tf.nest.flatten(tensors))
        return tf.nest.pack_sequence_as(tensors, parts)

    @contextlib.contextmanager
    def exchanging(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            if "collective" not in error.message.lower():
                raise  # This worker's own fault, such as a lack of memory.
            raise self._engine.explain(error) from None

    def gather(self, value: Value) -> list[Value]:
        data = archive.to_bytes(value)
        words = np.frombuffer(data + bytes(-len(data) % 8), np.int64)

        first = np.zeros(1 + _SMALL_WORDS, np.int64)
        first[0], first[1 : 1 + len(words)] = len(data), words[:_SMALL_WORDS]
        table = self._engine.run(_stacked, [tf.constant(first)]).numpy()
        sizes, rows = table[:, 0], list(table[:, 1:])
        if sizes.max() > 8 * _SMALL_WORDS:
            edges = np.cumsum([0, *-(-sizes // 8)])
            whole = np.zeros(1 << int(edges[-1]).bit_length(), np.int64)  # Few sizes, few traces.
            whole[edges[self.rank] : edges[self.rank + 1]] = words
            rows = np.split(self.sum(tf.constant(whole)).numpy(), edges[1:])[:-1]
        contents = (row.tobytes()[:size] for row, size in zip(rows, sizes, strict=True))
        return list(map(archive.from_bytes, contents))

    def abandon(self, reason: str) -> None:
        with contextlib.suppress(tf.errors.OpError):
            private.report_to_cluster(f"Worker {self.rank} failed: {reason}\n")


def _stacked(parts: list[tf.Tensor], **group: object) -> tf.Tensor:
    """[workers, numbers]: each worker's parts, flat."""
    return tf.raw_ops.CollectiveGatherV2(input=joined(parts)[None], **group)


def _summed(parts: list[tf.Tensor], **group: object) -> list[tf.Tensor]:
    """One all-reduce for all the parts."""
    if group["group_size"] == 2:  # A swap moves as many bytes as the ring, in one hop and not two.
        total = tf.add(*tf.unstack(_stacked(parts, **group), 2))
    else:
        total = tf.raw_ops.CollectiveReduceV2(
            input=joined(parts), merge_op="Add", final_op="Id", **group
        )
    return split_like(total, parts)


class _Engine:
    """TensorFlow's connection to the cluster. A process can make only one."""

    current: "_Engine | None" = None

    def __init__(self, topology: Topology, timeout: float) -> None:
        self._topology, self._timeout = topology, timeout
        self._traced: dict[Hashable, tf.types.experimental.ConcreteFunction] = {}
        self._strategy = _connect(topology, timeout)

    def run(self, operation: Callable[..., Value], parts: list[tf.Tensor]) -> Value:
        """Workers meet each form of call in the same order, so they number them alike."""
        form = operation, *((tuple(part.shape), part.dtype) for part in parts)
        if form not in self._traced:
            self._traced[form] = self._trace(operation, parts, _FIRST_KEY + len(self._traced))
        try:
            return self._traced[form](*parts)
        except tf.errors.OpError as error:
            raise self.explain(error) from None

    def _trace(
        self, operation: Callable[..., object], parts: list[tf.Tensor], key: int
    ) -> tf.types.experimental.ConcreteFunction:
        group = {"group_size": len(self._topology.addresses), "group_key": _FIRST_KEY}

        def function(*parts: tf.Tensor) -> object:
            with tf.device("CPU:0"):
                return operation(list(parts), instance_key=key, ordering_token=[], **group)

        graph = tf.function(functools.partial(function), autograph=False)
        return graph.get_concrete_function(*(tf.TensorSpec(x.shape, x.dtype) for x in parts))

    def explain(self, error: tf.errors.OpError) -> ClusterError:
        if reported := re.search(r"Worker \d+ failed: .*", error.message):
            return ClusterError(reported[0])
        addresses, rank = self._topology
        named = {int(task) for task in re.findall(r"task:(\d+)", error.message)} - {rank}
        suspects = {1 - rank} if len(addresses) == 2 else named & set(range(len(addresses)))
        who = ", ".join(f"worker {i} at {addresses[i]}" for i in sorted(suspects))
        return ClusterError(
            f"Worker {rank} lost its connection to {who or 'another worker'}: a worker died, or "
            f"could not be reached for {self._timeout:g} s. Start all workers again with `resume` "
            "to go on from the last checkpoint."
        )


def _connect(topology: Topology, timeout: float) -> tf.distribute.Strategy:
    patience = max(timeout, _JOIN_SECONDS)
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": list(topology.addresses)}),
        task_type="worker",
        task_id=topology.rank,
        rpc_layer="grpc",
    )
    private.configure_coordination(patience, timeout)
    topology.await_everyone(patience)
    # Should a worker die just now, TensorFlow would wait for ever, and hold the interpreter's lock.
    faulthandler.dump_traceback_later(1.5 * patience, exit=True, file=2)
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(resolver)
    except RuntimeError as error:
        raise UsageError(
            "TensorFlow ran before the cluster was joined. Make the agent first, and pass your own "
            f"network as a function that builds it. ({error})"
        ) from None
    except tf.errors.OpError as error:
        raise ClusterError(
            f"Worker {topology.rank} could not join the cluster. Start all workers again, each "
            f"with its own index. ({error.message.splitlines()[0]})"
        ) from None
    finally:
        faulthandler.cancel_dump_traceback_later()
        with contextlib.suppress(TypeError, ValueError):  # Takes SIGTERM back from TensorFlow.
            signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))
