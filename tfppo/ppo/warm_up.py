"""Starts the normalisers before the first update, unless that would undo the user's training."""

import warnings
import zlib
from collections.abc import Mapping

from tfppo.networks.actor_critic import ActorCritic
from tfppo.ppo.learner import Learner
from tfppo.rollouts.collector import Collector

#: Steps over all copies, and at least per copy, that the normalisers start from.
_STEPS, _LENGTH = 1024, 128


class WarmUp:
    def __init__(self, collector: Collector, learners: Mapping[str, Learner]) -> None:
        self._collector, self._learners = collector, learners
        self._actors = [expert for x in learners.values() for expert in x.policy.experts]
        self.note_weights()

    def note_weights(self) -> None:
        """Takes the actors' weights as they are now to be untrained."""
        self._checksums = list(map(_checksum, self._actors))

    def protect(self) -> None:
        """An actor that was trained on raw inputs since then must go on seeing them raw."""
        for actor, checksum in zip(self._actors, self._checksums, strict=True):
            normalizers = filter(None, (each.normalizer for each in actor.actor.inputs.values()))
            cold = [each for each in normalizers if each.is_cold]
            if cold and _checksum(actor) != checksum:
                for normalizer in cold:
                    normalizer.hold()
                warnings.warn(
                    "The policy's weights were changed before its normalisers had seen data, so "
                    "its observations stay unnormalised. Cloning by agent.imitate() fits both.",
                    stacklevel=2,
                )

    def run(self) -> None:
        """Collects a little real experience, which is neither logged nor counted."""
        collector, config = self._collector, self._collector.config
        self.protect()
        normalizes = config.normalize_observations or config.normalize_images
        policies = (learner.policy for learner in self._learners.values())
        if normalizes or config.normalize_rewards or any(x.batch_norms for x in policies):
            room = min(buffer.capacity for buffer in collector.buffers.values())
            length = min(room, max(_LENGTH, _STEPS // config.num_env))
            collector.warm_up(length * config.num_env)
            for learner in self._learners.values():
                learner.update_normalizers()


def _checksum(expert: ActorCritic) -> int:
    """Of the actor's kernels. Setting a bias or a deviation is no training."""
    checksum = 0
    for name, part in expert.parts().items():
        if name.startswith(("actor", "policy_head")):
            for kernel in (each for each in part if len(each.shape) > 1):
                checksum = zlib.crc32(kernel.numpy().tobytes(), checksum)
    return checksum
