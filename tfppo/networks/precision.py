"""Mixed precision: which layers compute in bfloat16. Their weights are float32 all the same."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

import keras

from tfppo.backend import private
from tfppo.errors import UsageError
from tfppo.networks.actor_critic import Trunk
from tfppo.networks.layer import Dense, Layer
from tfppo.networks.user_network import cause_of

_MIXED = "mixed_bfloat16"


class Precision:
    """Puts the `trunks` in a precision. Heads and recurrent states stay float32.

    If none is `wanted`, it is bfloat16 where Keras' global policy or the user's layers are. In a
    network that came with some layers in bfloat16, the others are left as its author made them.
    """

    def __init__(self, trunks: Sequence[Trunk], wanted: str | None) -> None:
        networks = [
            [x for x in private.sublayers(trunk.encoder) if not isinstance(x, Layer)]
            for trunk in trunks
        ]
        memory = [x for trunk in trunks for cell in trunk.memory for x in private.sublayers(cell)]
        already = [layer for layers in (*networks, memory) for layer in layers if _is_mixed(layer)]
        asked = _is_globally_mixed() or already
        self.name = wanted or ("bfloat16" if asked else "float32")
        self._mixed: list[keras.Layer] = []
        if self.name == "bfloat16":
            self._mixed += [layer for layer in memory if isinstance(layer, Dense)]
            for layers in networks:
                chose = any(_is_mixed(x) and x.weights and not hasattr(x, "layers") for x in layers)
                dtypes = ("bfloat16",) if chose else ("bfloat16", "float32")
                self._mixed += [layer for layer in layers if layer.compute_dtype in dtypes]
        _set(already, "float32")
        _set(self._mixed, _MIXED)
        for trunk in trunks if self._mixed else ():
            _try_out(trunk)

    @contextlib.contextmanager
    def full(self) -> Iterator[None]:
        """Float32 throughout, for acting and exports: LiteRT and many servers lack bfloat16."""
        _set(self._mixed, "float32")
        try:
            yield
        finally:
            _set(self._mixed, _MIXED)


def _is_globally_mixed() -> bool:
    name = keras.mixed_precision.global_policy().name
    if name in ("float16", "mixed_float16", "bfloat16"):
        raise UsageError(
            f"Keras' global policy is {name}, but tfppo needs weights in float32 and does no loss "
            f"scaling. Use {_MIXED}, or `precision='bfloat16'`."
        )
    return name == _MIXED


def _try_out(trunk: Trunk) -> None:
    try:
        trunk.example()
    except Exception as error:
        raise UsageError(
            "The network fails in bfloat16. Cast its own tensors to the layer's compute_dtype, or "
            f"use `precision='float32'`. {cause_of(error)}"
        ) from error


def _is_mixed(layer: keras.Layer) -> bool:
    return layer.compute_dtype == "bfloat16"


def _set(layers: Iterable[keras.Layer], policy: str) -> None:
    for layer in layers:
        layer.dtype_policy = policy
