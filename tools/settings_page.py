"""Prints docs/settings.md from `tfppo.Config` and the presets.

python -m tools.settings_page > docs/settings.md
"""

import inspect
import re

from tfppo.config import Config, presets
from tfppo.config.settings import SETTINGS

INTRODUCTION = """\
# Settings

<!-- Made by: python -m tools.settings_page > docs/settings.md -->

Each setting is a flag of `tfppo-train`, a line of a flagfile and a field of `tfppo.Config`, under
one name. Later sources win: the defaults below, the preset, each `--flagfile`, then flags.
Switches are turned off as `--noclip_value` or `--clip_value=false`, and an empty value unsets a
setting: `--max_grad_norm=`. In the full tables, those marked † may change when a run is resumed,
and those marked ‡ in a live agent, by `configure`.

## The settings that matter

The preset for your environment gives good values to nearly all of them. These are the ones that
people change.

| Setting | Change it when |
|---|---|
| `env`, `env_kwargs` | Always: an id or `module:NAME`, and its arguments as JSON |
| `num_timesteps` | Always. Rates decay over it, so plan the whole run |
| `log_path` | You want to name the run directory, to evaluate or `--resume` it |
| `seed` | You compare runs. Otherwise one is drawn and recorded |
| `max_episode_steps` | Your environment has no time limit of its own |
| `num_env`, `nsteps` | Learning is noisy. Their product is the steps per update |
| `lr` | `loss/approxkl` is far above or below 0.01 |
| `gamma` | Rewards come much later than 1 / (1 − `gamma`) steps after their cause |
| `ent_coef` | The policy settles before it has found the rewards |
| `network` | The observation does not show all that matters (`lstm`), or you have your own |
| `hidden_sizes` | The task is too complex for the preset's network |
| `microbatch_size` | A minibatch does not fit in memory. The update stays the same |
| `eval_interval` | You want scores during training, and `best.ckpt` |

## Alternatives and schedules

`nsteps` and `nepisodes` are alternatives, as are `nminibatches` and `minibatch_size`. Choosing one
displaces the other from an earlier source; giving both in one place is an error.

A schedule is a function of `f`, the fraction of `num_timesteps` that remains at the start of an
update. Text such as `'lambda f: 3e-4*f'` is read as arithmetic, with `+ - * / **`, `pi`, `abs`,
`min`, `max`, `cos`, `sin`, `exp`, `log` and `sqrt`, and is never run as Python. In Python, any
function works; it is stored as a table of 101 values.
"""
PRESETS = """\
## Presets

Without `--preset`, the environment's family chooses: `mujoco`, `atari`, `minigrid`, `minatar`,
`popgym`, `dm_control`, `highway`, one of `mappo`, `turn_based` and `opponent` for PettingZoo, and
otherwise `sets` for a Sequence, a Graph or `point_at`, `continuous` for Box actions and `default`
for the rest. With `--alg=ppo2` it is `ppo2_mujoco`, `ppo2_atari` or `ppo2`.
A run's `config.flags` has every resolved value, so it repeats the run even if a preset changes.

What you give is what is used: `lr` turns off a preset's `adaptive_kl`, `novelty_bonus` its
`novelty_steps`, and `lam` its estimator, for `gae`.
Where a preset sets `critic_lr`, `lr` is the actor's rate alone. `value_network=shared` drops
it, since a shared trunk has one rate. A preset's `trace_seconds` applies where the environment has
a `dt`, and its `practice_steps` where [episodes can be cut](environments.md#practice-episodes).

| Preset | Differs from the defaults in |
|---|---|"""


def page() -> str:
    defaults, lines = Config().as_text(), [INTRODUCTION, PRESETS]
    for name in presets.names():
        settings = presets.load(name).as_text().items()
        changed = [f"`{key}={text}`" for key, text in settings if text not in ("", defaults[key])]
        lines.append(f"| `{name}` | {' '.join(changed) or 'Nothing'} |")
    # The comments between the fields are the headings.
    fields = inspect.getsource(Config).partition("# fmt: off")[2]
    for heading, name in re.findall(r"^    (?:# ([A-Z].*)|(\w+): .* = setting\()", fields, re.M):
        if heading:
            lines += ["", f"## {heading}", "", "| Setting | Default | Meaning |", "|---|---|---|"]
        else:
            about, default = SETTINGS[name], defaults[name] and f"`{defaults[name]}`"
            limit = f" At most {about.limit:,}." if about.limit else ""
            lines.append(
                f"| `{name}`{' †' * about.resumable}{' ‡' * about.live} | {default} | "
                f"{about.help}{limit} |"
            )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
