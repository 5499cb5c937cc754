"""The flagfile of a search's winner."""

from tfppo.config import Config, flagfile, presets, stored
from tfppo.config.settings import RIVALS, SETTINGS
from tfppo.tuning.baseline import Baseline


def best_flags(winner: Config) -> str:
    """Every setting of a run of `winner`, so that a change of the preset does not change it.

    The seed and what concerns only this machine are left to the run, unless the user chose them.
    """
    resolved = Baseline.of(winner).resolved
    text = resolved.as_text()
    names = {name for name in stored.recorded(resolved) if not SETTINGS[name].local}
    # A setting that is unset must say so if the preset sets it.
    names |= presets.load(str(resolved.preset)).given.keys() | winner.given.keys()
    names -= {name for pair in RIVALS for name in pair if not text[name]}
    own = winner.as_text()
    chosen = {
        name: own[name] if about.local and name in winner.given else text[name]
        for name, about in SETTINGS.items()
        if name in names and name != "seed" and not about.per_launch
        if not about.local or name in winner.given
    }
    return flagfile.render(chosen)
