"""Runs a program from the docs, with one tiny update for each call of `learn`."""

import tfppo
from tests.playground import bare


def run(code, monkeypatch):
    """Returns the rows that its agents logged."""
    learn, evaluate, rows = tfppo.PPO.learn, tfppo.PPO.evaluate, []

    def learn_once(agent, num_timesteps=None, **others):
        rows.extend(learn(agent, 1, **others).history)
        return agent

    def evaluate_once(agent, episodes=20, *others, **named):
        return evaluate(agent, 1, *others, **named)

    monkeypatch.setattr(
        "tfppo.config.presets.load", lambda name: bare(nsteps=4, num_layers=1, num_hidden=8)
    )
    monkeypatch.setattr(tfppo.PPO, "learn", learn_once)
    monkeypatch.setattr(tfppo.PPO, "evaluate", evaluate_once)
    exec(code, {"__name__": "__main__"})
    return rows
