"""Gives each policy of a run its reference, and keeps those in the run's checkpoints."""

import dataclasses
import warnings
from collections.abc import Mapping
from pathlib import Path

from tfppo.aliases import StoredDict
from tfppo.checkpoint import store
from tfppo.checkpoint.state import TrainState
from tfppo.config import Config, stored
from tfppo.config.imports import PYTHON_OBJECT
from tfppo.config.settings import POLICY_CODE
from tfppo.errors import UsageError
from tfppo.imitation.reference import Reference
from tfppo.networks.policy import Policy
from tfppo.rollouts.collector import Collector
from tfppo.training.loading import rebuild
from tfppo.training.parts import Parts


class References:
    """`saved` is their `state` in the checkpoint that the run goes on from, if any."""

    def __init__(
        self, collector: Collector, policies: Mapping[str, Policy], parts: Parts, saved: StoredDict
    ) -> None:
        config, self._source = collector.config, None
        teachers: Mapping[str, Policy | None] = dict.fromkeys(policies)
        if not (config.kl_coef or saved):
            problem = "With --kl_coef=0, the KL to --reference_path is only logged."
            warnings.warn(f"{problem} Raise it to stay near the reference.", stacklevel=2)
        if config.reference_path:
            known = saved.get("source")
            self._source = TrainState.from_data(known) if known else _read(config.reference_path)
            teachers = _teachers(self._source, list(policies), config, parts)
        self._references = {
            name: Reference(policy, teachers[name], collector.buffers[name], config)
            for name, policy in policies.items()
        }
        for name, reference in self._references.items():
            collector.annotators.append(reference.annotate)
            collector.loss_terms[name].append(reference)

    def configure(self, config: Config) -> None:
        for reference in self._references.values():
            reference.coefficient.assign(config.kl_coef)

    def state(self) -> StoredDict:
        copies = {name: each.state() for name, each in self._references.items()}
        return {"source": self._source and self._source.to_data(), "copies": copies}

    def memory(self) -> StoredDict:
        """This worker's own."""
        return {name: each.memory() for name, each in self._references.items()}

    def restore(self, state: StoredDict, memory: StoredDict) -> None:
        for name, reference in self._references.items():
            reference.restore(state["copies"][name], memory.get(name))


def _read(path: str) -> TrainState:
    """Only what it takes to make the policies again."""
    if (Path(path) / "saved_model.pb").exists():
        raise UsageError(
            f"--reference_path={path} is an export, which gives actions but no distribution. Name "
            "the run or a checkpoint."
        )
    return dataclasses.replace(
        store.read(path), optimizers={}, workers=[], counters={"updates": 0}, logs={}, parts={}
    )


def _teachers(source: TrainState, names: list[str], run: Config, parts: Parts) -> dict[str, Policy]:
    """A part that the reference knows by no name is taken to be the run's own."""
    config = source.config
    new = [name for name in POLICY_CODE if getattr(config, name) != getattr(run, name)]
    stored.vet_code(config, new, run.reference_path, run.safe_mode)
    nameless = {name for name in POLICY_CODE if getattr(config, name) == PYTHON_OBJECT}
    teachers = rebuild(source, config, parts.copies_for(nameless))
    if len(teachers) == 1:
        return dict.fromkeys(names, *teachers.values())
    if missing := set(names) - teachers.keys():
        raise UsageError(f"The reference {run.reference_path} has no policy {min(missing)}.")
    return teachers
