"""Opens an environment before any training, to learn what a run of it would be and would use."""

import contextlib
import warnings
from collections.abc import Collection

from tfppo.checkpoint import store
from tfppo.config import Config, flagfile, imports, stored
from tfppo.config.safe_mode import vet_code
from tfppo.config.settings import SETTINGS
from tfppo.envs.make import make_envs
from tfppo.envs.spec import Spec
from tfppo.experiments import flags, sources


def open_once(given: Config, others: Collection[tuple[str, str]]) -> tuple[Config, list[Spec]]:
    """The resolved settings and the specs of a run. It may also use the code of `others`."""
    config = given.replace(env_workers=1, num_workers=1, seed=given.seed or 0)
    if config.load_path:
        config = stored.inherited(config, store.read(config.load_path).config, bool(config.env))
        vet_code(config, SETTINGS.keys() - given.given.keys(), config.load_path, config.safe_mode)
    for module in sources.named_modules([*flags.of_config(config).items(), *others]):
        imports.import_module(module)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The runs will give them.
        with contextlib.closing(make_envs(None, config)) as envs:
            return envs.config, list(envs.specs.values())


def find_sources(arguments: list[str]) -> sources.Sources:
    """The sources of a run of tfppo-train. Any mistake in its flags is left for that to report."""
    given, typed = flags.of_command(arguments), dict(flags.pairs(arguments))
    config = flags.to_config(given)
    with sources.watching() as activity, contextlib.suppress(Exception):
        for path in flags.flagfiles(arguments):
            vet_code(flagfile.read(path), SETTINGS.keys() - typed.keys(), path, config.safe_mode)
        open_once(config, ())
    return sources.find(given.items(), activity)
