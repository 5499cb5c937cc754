"""Starts the normalisers before the first update, unless that would undo the user's training."""

import warnings
import zlib
from collections.abc import Iterable, Mapping

from tfppo.networks.normalizer import Normalizer
from tfppo.networks.policy import Policy
from tfppo.ppo.learner import Learner
from tfppo.rollouts.collector import Collector

#: Steps over all copies, and at least per copy, that the normalisers start from.
_STEPS, _LENGTH = 1024, 128


class WarmUp:
    def __init__(self, collector: Collector, learners: Mapping[str, Learner]) -> None:
        self._collector, self._learners = collector, learners
        self._checksums: dict[str, int] = {}

    def note_weights(self) -> None:
        """Takes the actors' weights as they are now to be untrained."""
        self._checksums = {name: _checksum(x.policy) for name, x in self._learners.items()}

    def protect(self) -> None:
        """An actor that was trained on raw inputs since then must go on seeing them raw."""
        for name, learner in self._learners.items():
            cold = [each for each in _actor_normalizers(learner.policy) if each.is_cold]
            if cold and _checksum(learner.policy) != self._checksums[name]:
                for normalizer in cold:
                    normalizer.hold()
                warnings.warn(
                    "The policy's weights were changed before its normalisers had seen data, so "
                    "its observations stay unnormalised. agent.imitate() fits both.",
                    stacklevel=2,
                )

    def run(self) -> None:
        """Collects a little real experience, which is neither logged nor counted."""
        collector, config = self._collector, self._collector.config
        self.protect()
        if config.normalize_observations or config.normalize_rewards:
            room = min(buffer.capacity for buffer in collector.buffers.values())
            length = min(room, max(_LENGTH, _STEPS // config.num_env))
            collector.warm_up(length * config.num_env)
            for learner in self._learners.values():
                learner.update_normalizers()


def _actor_normalizers(policy: Policy) -> Iterable[Normalizer]:
    inputs = (each for expert in policy.experts for each in expert.actor.inputs.values())
    return [each.normalizer for each in inputs if each.normalizer is not None]


def _checksum(policy: Policy) -> int:
    """Of the actors' kernels. Setting a bias or a deviation is no training."""
    checksum = 0
    for name, part in policy.parts().items():
        if name.partition("/")[2].startswith(("actor", "policy_head")):
            for kernel in (each for each in part if len(each.shape) > 1):
                checksum = zlib.crc32(kernel.numpy().tobytes(), checksum)
    return checksum
