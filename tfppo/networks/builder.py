"""Builds a policy's networks from its settings and from the user's parts."""

import dataclasses
import functools
import itertools
import math

import keras

from tfppo import distributions
from tfppo.backend import private
from tfppo.config import Config
from tfppo.config.imports import load
from tfppo.distributions.check import check_distribution
from tfppo.envs.spaces import categories, is_large, shape_of, vocabulary
from tfppo.envs.spec import Spec
from tfppo.networks.actor_critic import ActorCritic
from tfppo.networks.encoders import Encoder
from tfppo.networks.inputs.integers import connect
from tfppo.networks.inputs.preprocessor import Preprocessor
from tfppo.networks.layer import copies
from tfppo.networks.memory.cells import CELLS
from tfppo.networks.memory.recurrent import CellLike, make_cell
from tfppo.networks.memory.transformer import Transformer
from tfppo.networks.settings import NetworkSettings
from tfppo.networks.trunk import Trunk
from tfppo.networks.user_network import NetworkLike, UserNetwork, make_network
from tfppo.resources import require_memory

#: Float32 copies of each weight: itself, its gradient, two moments, and those kept for an undo.
_BYTES_PER_WEIGHT = 4 * 7


class NetworkBuilder:
    """A part that is None comes from the setting that names it."""

    def __init__(
        self,
        spec: Spec,
        config: Config,
        network: NetworkLike | None,
        critic: NetworkLike | None,
        memory: CellLike | None,
        distribution: type[distributions.Distribution] | None,
    ) -> None:
        self._spec, self._convolves = spec, config.convolves
        settings = config.select(NetworkSettings)
        grids = settings.grids_as_images or config.convolves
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
        self.distribution = check_distribution(distribution, spec.actions.low, spec.actions.high)
        self._networks = {"actor": copies(network), "critic": copies(critic)}
        self._cells, self._has_memory = copies(memory), memory is not None
        self._own_critic, self._actor_is_own = critic is not None, network is not None
        self._same_inputs = spec.critic_inputs.keys() == spec.actor_inputs.keys()
        differs = self._own_critic or bool(settings.critic_sizes) or not self._same_inputs
        self.separate_critic = differs or config.value_network == "copy"
        self._require_room(has_mlp=network is None and not config.convolves)

    def expert(self, index: int) -> ActorCritic:
        parts = self._trunk, self.distribution, self.separate_critic
        return ActorCritic(self._spec, self._settings, *parts, name=f"expert_{index}")

    def _trunk(self, inputs: dict[str, Preprocessor], role: str) -> Trunk:
        encoder = self._encoder(inputs, role)
        layers = range(self._settings.memory_layers if self._has_memory else 0)
        cells = (make_cell(next(self._cells), self._settings.nlstm) for _ in layers)
        return Trunk(inputs, encoder, cells, role, self._settings.exact_layers)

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
            return Encoder(inputs, settings, convolve)
        if self._settings.integer_inputs:
            return connect(inputs, network)
        return UserNetwork(inputs, network, make_network(network, inputs), ())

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
        widths = [inputs if has_mlp else 0, *settings.widths]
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
            "Lower --num_hidden, --hidden_sizes, --critic_sizes, --impala_width, --nlstm or "
            "--num_experts, or shrink the spaces.",
        )


def _mlp_weights(*widths: int) -> int:
    return sum(a * b for a, b in itertools.pairwise(widths))
