"""One complete actor-critic network. A policy has one, or one per expert."""

import math
from collections.abc import Callable

import keras

from tfppo.distributions import Distribution
from tfppo.envs.spec import Spec
from tfppo.networks.heads import PolicyHead, ValueHead, parameter_sizes
from tfppo.networks.inputs.preprocessor import Preprocessor
from tfppo.networks.layer import Layer
from tfppo.networks.settings import NetworkSettings
from tfppo.networks.trunk import Trunk

#: From prepared inputs, and `actor` or `critic`, to that trunk.
MakeTrunk = Callable[[dict[str, Preprocessor], str], Trunk]


class ActorCritic(Layer):
    """Its own normalisers, an actor, a critic that may share the actor's trunk, and the heads."""

    def __init__(
        self,
        spec: Spec,
        settings: NetworkSettings,
        make_trunk: MakeTrunk,
        distribution: type[Distribution],
        separate_critic: bool,
        name: str,
    ) -> None:
        super().__init__(name=name)
        task, index = spec.locate(settings.expert_key) if settings.num_experts > 1 else (None, 0)
        self.preprocessors = {}
        for key, (shape, _) in spec.layout.items():
            size = math.prod(shape)
            stride = size // spec.frame_stack
            exempt = list(range(index % stride, size, stride)) if key == task else []
            self.preprocessors[key] = Preprocessor(spec, key, settings, exempt)

        self.actor = make_trunk({k: self.preprocessors[k] for k in spec.actor_inputs}, "actor")
        self.critic = None
        if separate_critic:
            inputs = {key: self.preprocessors[key] for key in spec.critic_inputs}
            self.critic = make_trunk(inputs, "critic")

        sizes, acting = parameter_sizes(spec.actions, distribution), self.actor.example()
        valuing = acting if self.critic is None else self.critic.example()
        self.actor.check(
            acting, sizes | ({} if separate_critic else {"value": 1}), [*sizes, "value"]
        )
        if self.critic is not None:
            self.critic.check(valuing, {"value": 1}, [*sizes, "value"])
        self.policy_head = PolicyHead(spec.actions, distribution, settings, given=acting.keys())
        self.value_head = ValueHead(settings, given="value" in valuing)
        self.policy_head(acting)
        self.value_head(valuing)
        self.built = True

    def parts(self) -> dict[str, list[keras.Variable]]:
        """All variables, in named groups. Checkpoints rely on these names and orders."""
        parts = {f"input_{key}": layer.variables for key, layer in self.preprocessors.items()}
        for trunk in filter(None, (self.actor, self.critic)):
            parts[f"{trunk.name}_encoder"] = trunk.encoder.variables
            parts[f"{trunk.name}_memory"] = [v for cell in trunk.memory for v in cell.variables]
        return parts | {head.name: head.variables for head in (self.policy_head, self.value_head)}
