"""Mixed precision: which layers compute in bfloat16. Their weights are float32 all the same."""

import contextlib
from collections.abc import Iterable, Iterator

import keras

from tfppo.backend import private
from tfppo.errors import UsageError
from tfppo.networks.layer import Dense, Layer
from tfppo.networks.trunk import Trunk

_MIXED = "mixed_bfloat16"


def resolve(precision: str | None) -> str:
    """The setting or, if it is unset, what Keras' global policy asks for."""
    name = keras.mixed_precision.global_policy().name
    if name in ("float16", "mixed_float16", "bfloat16"):
        raise UsageError(
            f"Keras' global policy is {name}, but tfppo needs weights in float32 and does no loss "
            f"scaling. Use {_MIXED}, or --precision=bfloat16."
        )
    return precision or ("bfloat16" if name == _MIXED else "float32")


class Precision:
    """Puts the `trunks` in that `precision`. Heads and recurrent states stay float32.

    A network that came with some layers in bfloat16 is left as its author made it.
    """

    def __init__(self, trunks: Iterable[Trunk], precision: str) -> None:
        self._mixed: list[keras.Layer] = []
        for trunk in trunks:
            memory = [layer for cell in trunk.memory for layer in private.sublayers(cell)]
            _set(filter(_is_mixed, memory), "float32")
            layers = [x for x in private.sublayers(trunk.encoder) if not isinstance(x, Layer)]
            chosen = list(filter(_is_mixed, layers))
            if precision == "bfloat16":
                if not any(layer.weights and not hasattr(layer, "layers") for layer in chosen):
                    chosen += [layer for layer in layers if layer.compute_dtype == "float32"]
                chosen += [layer for layer in memory if isinstance(layer, Dense)]
            self._mixed += chosen
        _set(self._mixed, _MIXED)

    @property
    def is_mixed(self) -> bool:
        return bool(self._mixed)

    @contextlib.contextmanager
    def full(self) -> Iterator[None]:
        """Float32 throughout, for acting and exports: LiteRT and many servers lack bfloat16."""
        _set(self._mixed, "float32")
        try:
            yield
        finally:
            _set(self._mixed, _MIXED)


def _is_mixed(layer: keras.Layer) -> bool:
    return layer.compute_dtype == "bfloat16"


def _set(layers: Iterable[keras.Layer], policy: str) -> None:
    for layer in layers:
        layer.dtype_policy = policy
