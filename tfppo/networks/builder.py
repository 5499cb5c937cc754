"""Builds a policy's networks from its settings and from the user's parts."""

import contextlib
import dataclasses
import functools
import itertools
import math
import warnings
from collections.abc import Iterable

import keras

from tfppo import distributions
from tfppo.backend import private
from tfppo.config import Config
from tfppo.config.imports import load
from tfppo.config.settings import SETTINGS
from tfppo.distributions.check import check_distribution
from tfppo.envs.spaces import NO_CONVOLUTIONS, categories, is_large, shape_of, vocabulary
from tfppo.envs.spec import Spec
from tfppo.errors import UsageError
from tfppo.networks import checks
from tfppo.networks.actor_critic import ActorCritic, StreamHeads, Trunk
from tfppo.networks.encoders import Encoder, mlp_widths
from tfppo.networks.heads import PolicyHead, ValueHead, parameter_sizes
from tfppo.networks.inputs import usage
from tfppo.networks.inputs.preprocessor import Preprocessor, integers_for
from tfppo.networks.inputs.sets import find_slots
from tfppo.networks.integer_inputs import connect
from tfppo.networks.layer import Layer, Tensors, copies
from tfppo.networks.memory.cells import CELLS
from tfppo.networks.memory.recurrent import CellLike, make_cell
from tfppo.networks.memory.transformer import Transformer
from tfppo.networks.settings import NetworkSettings
from tfppo.networks.user_network import NetworkLike, UserNetwork, make_network
from tfppo.resources import require_memory

#: Float32 copies of each weight: itself, its gradient, two moments, and those kept for an undo.
_BYTES_PER_WEIGHT = 4 * 7


class NetworkBuilder:
    """Makes each expert's networks. A part that is None comes from the setting that names it."""

    def __init__(
        self,
        spec: Spec,
        config: Config,
        network: NetworkLike | None,
        critic: NetworkLike | None,
        memory: CellLike | None,
        distribution: type[distributions.Distribution] | None,
    ) -> None:
        self._spec, self._convolves = spec, config.convolves or config.network in ("set", "graph")
        self._is_eager = config.eager
        settings = config.select(NetworkSettings)
        grids = settings.grids_as_images or config.convolves or bool(settings.cell_size)
        self._settings = dataclasses.replace(settings, grids_as_images=grids)
        if network is None and ":" in config.network:
            network = load(config.network, "network")
        if critic is None and config.critic_network:
            critic = load(config.critic_network, "critic_network")
        if memory is None and config.cell:
            window, heads = settings.memory_window, settings.memory_heads
            cells = {
                **CELLS,
                "transformer": functools.partial(Transformer, window=window, heads=heads),
            }
            memory = cells.get(config.cell) or load(config.cell, "memory_cell")
        if distribution is None:
            name = config.distribution
            distribution = distributions.BY_NAME.get(name) or load(name, "distribution")
        self.distribution = distribution
        if distribution is not distributions.Gaussian:
            check_distribution(distribution, spec.actions.low, spec.actions.high)
        self._networks = {"actor": copies(network), "critic": copies(critic)}
        self._cells, self._has_memory = copies(memory), memory is not None
        self._own_critic, self._actor_is_own = critic is not None, network is not None
        self._same_inputs = spec.critic_inputs.keys() == spec.actor_inputs.keys()
        differs = self._own_critic or bool(settings.critic_sizes) or not self._same_inputs
        self.separate_critic = differs or config.value_network == "copy"
        if network is not None and not (grids or settings.legacy_networks):
            self._settings = _without_false_pictures(spec, network, self._settings)
        self._require_room(has_mlp=network is None and not config.convolves)

    def expert(self, index: int) -> ActorCritic:
        spec, settings = self._spec, self._settings
        preprocessors = {key: Preprocessor(spec, key, settings) for key in spec.inputs}
        actor = self._trunk(preprocessors, spec.actor_inputs, "actor")
        critic = None
        if self.separate_critic:
            critic = self._trunk(preprocessors, spec.critic_inputs, "critic")
        sizes = parameter_sizes(spec, self.distribution)
        known = sizes | {"value": 1}
        self._check(actor, known if critic is None else sizes, known)
        if critic is not None:
            self._check(critic, {"value": 1}, known)
        if spec.pointed:
            actor.point_at(spec.pointed, settings.policy_gain)

        acting = actor.example()
        valuing = acting if critic is None else critic.example()
        policy_head = PolicyHead(spec, self.distribution, settings, given=acting.keys())
        value_head = ValueHead.for_reward(settings, given="value" in valuing)
        policy_head(acting)
        value_head(valuing)
        heads = policy_head, value_head, self._streams(preprocessors, valuing)
        return ActorCritic(preprocessors, actor, critic, *heads, f"expert_{index}")

    def _streams(self, inputs: dict[str, Preprocessor], valuing: Tensors) -> StreamHeads | None:
        """Where the user's critic gives a value and no features, they get a built-in network."""
        spec, trunk = self._spec, None
        if spec.streams and "features" not in valuing:
            inputs = {key: inputs[key] for key in spec.critic_inputs}
            encoder = Encoder(inputs, self._settings, convolve=True)
            trunk = Trunk(integers_for(encoder.integer_keys, inputs), encoder, (), "streams")
        return StreamHeads(spec.streams, valuing, trunk) if spec.streams else None

    def _trunk(
        self, preprocessors: dict[str, Preprocessor], keys: Iterable[str], role: str
    ) -> Trunk:
        """Replaces those of the `preprocessors` whose inputs the user's network reads as sets."""
        settings, inputs = self._settings, {key: preprocessors[key] for key in keys}
        encoder = self._encoder(inputs, role)
        inputs = integers_for(encoder.integer_keys, inputs)
        if isinstance(encoder, UserNetwork) and not settings.legacy_networks:
            readers = usage.readers(encoder, {key: each.blank() for key, each in inputs.items()})
            for key, each in inputs.items():
                decided = role == "critic" and key in self._spec.actor_inputs
                if (
                    each.normalizer
                    and each.axes is None
                    and not (each.exempt or each.items or decided)
                ):
                    slots = find_slots(self._spec, key, readers.get(key, ()))
                    inputs[key] = Preprocessor(self._spec, key, settings, slots=slots)
                    preprocessors[key] = inputs[key]
        layers = range(settings.memory_layers if self._has_memory else 0)
        cells = (make_cell(next(self._cells), settings.nlstm) for _ in layers)
        return Trunk(inputs, encoder, cells, role)

    def _encoder(self, inputs: dict[str, Preprocessor], role: str) -> keras.Layer:
        """A critic with no network of its own copies the actor's, if it reads the same inputs."""
        convolve, settings = self._convolves, self._settings
        if role == "critic" and self._own_critic:
            if isinstance(network := next(self._networks["critic"]), keras.Layer):
                private.reseed_initializers(network)
        elif role == "critic" and (settings.critic_sizes or not self._same_inputs):
            network, convolve = None, convolve or self._actor_is_own
            sizes = settings.critic_sizes or settings.hidden_sizes
            settings = dataclasses.replace(settings, hidden_sizes=sizes)
        else:
            network = next(self._networks["actor"])
        if network is None:
            return Encoder(
                inputs, settings, convolve, self._spec.pointed if role == "actor" else None
            )
        return connect(inputs, network, settings)

    def _check(self, trunk: Trunk, heads: dict[str, int], known: dict[str, int]) -> None:
        """Tries the user's parts. A stored run goes on as it was, whatever they do."""
        if trunk.is_own:
            checks.check_heads(trunk, heads, known)
        if self._settings.legacy_networks:
            return
        if trunk.is_own:
            checks.check_nothing_is_ignored(trunk, heads)
        own_cells = [cell for cell in trunk.memory if not isinstance(cell, Layer)]
        for cell in own_cells:
            checks.check_cell(cell)
        if self._settings.exact_layers and (trunk.is_own or own_cells):
            checks.check_exact(trunk)
        if trunk.is_own and any(each.items for each in trunk.inputs.values()):
            checks.check_sets(trunk, self._settings.exact_layers, traced=not self._is_eager)

    def _require_room(self, has_mlp: bool) -> None:
        """Refuses built-in layers that cannot fit, by a low estimate, before any is made."""
        spec, settings = self._spec, self._settings
        inputs = tables = 0
        for space in (x for name, x in spec.actor_inputs.items() if name not in spec.raw_inputs):
            elements = math.prod(shape_of(space))
            if settings.embedding_size and is_large(space):
                inputs += elements * settings.embedding_size
                tables += vocabulary(space) * settings.embedding_size * has_mlp
            else:
                inputs += elements if hasattr(space, "low") else int(categories(space)[0].sum())
        widths = [inputs if has_mlp else 0, *mlp_widths(settings)]
        weights = tables + _mlp_weights(*widths)
        if settings.network == "impala" and self._convolves:
            weights += int(97_000 * settings.impala_width**2)
        if self._has_memory:
            weights += 3 * settings.memory_layers * settings.nlstm**2
        if settings.critic_sizes:
            weights += _mlp_weights(widths[0], *settings.critic_sizes)
        elif self.separate_critic:
            weights *= 2
        weights *= settings.num_experts
        weights += widths[-1] * (spec.actions.heads * spec.actions.width + spec.actions.size)
        require_memory(
            "The model",
            _BYTES_PER_WEIGHT * weights,
            f"{weights:,} weights, with their gradients and the optimiser's state",
            "Lower `num_hidden`, `hidden_sizes`, `critic_sizes`, `impala_width`, `nlstm` or "
            "`num_experts`, or shrink the spaces.",
        )


def _without_false_pictures(
    spec: Spec, network: NetworkLike, settings: NetworkSettings
) -> NetworkSettings:
    """A stack of tables looks like a picture of many channels. It is one if it is convolved."""
    if settings.image_layout != "auto":
        return settings
    plain = dataclasses.replace(settings, image_layout=NO_CONVOLUTIONS)
    ways = [[Preprocessor(spec, k, x) for k in spec.actor_inputs] for x in (settings, plain)]
    if all(one.axes == other.axes for one, other in zip(*ways, strict=True)):
        return settings
    with contextlib.suppress(Exception):
        layers = private.sublayers(make_network(network, {x.name: x for x in ways[0]}))
        if any("2D" in type(layer).__name__ for layer in layers):
            return settings
    return plain


def _mlp_weights(*widths: int) -> int:
    return sum(a * b for a, b in itertools.pairwise(widths))


def check_unused_settings(experts: Iterable[ActorCritic], user: Config, preset: Config) -> None:
    """Names settings that shaped none of the `experts`. A preset's value or a default passes.

    The network is still the documented one, and runs often share settings, so most only warn.
    """
    trunks = [trunk for expert in experts for trunk in filter(None, (expert.actor, expert.critic))]
    built_in = [trunk for trunk in trunks if not trunk.is_own]
    for name, part in (("one_hot_size", "categories"), ("cell_size", "cells")):
        if getattr(user, name) and not any(getattr(trunk.encoder, part) for trunk in built_in):
            raise UsageError(f"`{name}` needs the built-in network, and a grid in `raw_inputs`.")
    if any(trunk.encoder.sets for trunk in built_in):
        return
    mlps = {trunk.name for trunk in built_in if trunk.encoder.hidden}
    widths = ["num_layers", "num_hidden"] if user.num_layers or not built_in else ["num_hidden"]
    if not (mlps - {"critic"} if user.critic_sizes else mlps):
        unused = [*([] if mlps else ["activation", "layer_norm"]), *widths, "hidden_sizes"]
        reason = "it shapes the built-in MLP, which this policy does not have"
    else:
        unused, reason = widths if user.hidden_sizes else [], "`hidden_sizes` replaces it"
    for name in unused:
        if getattr(user, name) not in (SETTINGS[name].default, getattr(preset, name)):
            warnings.warn(f"`{name}` has no effect: {reason}.", stacklevel=2)
