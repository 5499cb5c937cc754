import pytest
from optuna.distributions import FloatDistribution, IntDistribution

from tests.experiments.fakes import baseline
from tfppo.cli import tune
from tfppo.config import Config, flagfile, presets
from tfppo.config.settings import SETTINGS
from tfppo.errors import UsageError
from tfppo.experiments.baseline import Baseline
from tfppo.experiments.sources import Sources
from tfppo.experiments.space import Choice, default_space, draws_of, flag
from tfppo.experiments.space_parser import parse_space


@pytest.mark.parametrize(
    "text, expected",
    [
        ("lr=log:1e-5:1e-2", FloatDistribution(1e-5, 1e-2, log=True)),
        ("noptepochs=int:2:8", IntDistribution(2, 8)),
        ("nsteps=log:32:512", IntDistribution(32, 512, log=True)),
        ("activation = tanh, relu", Choice(("tanh", "relu"))),
        ("clip_value=yes,0", Choice(("true", "false"))),
        ("target_kl=none,2e-2", Choice(("", "0.02"))),
        ("hidden_sizes=[64,64],256", Choice(("64,64", "256"))),
        ("lr=1e-3,lambda f: max(f, 0.1)", Choice(("0.001", "lambda f: max(f, 0.1)"))),
        ('env_kwargs={"a":"},","b":1},{}', Choice(('{"a": "},", "b": 1}', "{}"))),
    ],
)
def test_a_search_is_read(text, expected):
    assert parse_space([text]) == {text.partition("=")[0].strip(): expected}


@pytest.mark.parametrize(
    "arguments, advice",
    [
        ("--search=learning_rate=log:1e-5:1e-2", "Did you mean lr?"),
        ("--search=activation=tanh,rleu", "Did you mean relu?"),
        ("--search=lr=loguniform:1e-5:1e-2", "NAME=log:LOW:HIGH"),
        ("--search=lr=1e-5:1e-2", "NAME=log:LOW:HIGH"),
        ("--search=lr", "NAME=log:LOW:HIGH"),
        ("--search=lr=log:1e-5", "lr=log:LOW:HIGH"),
        ("--search=lr=log:1e-2:1e-5", "LOW is below HIGH"),
        ("--search=lr=log:1e-2:inf", "finite"),
        ("--search=ent_coef=log:0:1", "above 0"),
        ("--search=gamma=uniform:0.9:1.1", "at most 1"),
        ("--search=nsteps=uniform:1.5:8", "whole number"),
        ("--search=gamma=0.9", "put it after --"),
        ("--search=hidden_sizes=64,64", "[64,64]"),
        ("--search=hidden_sizes=[64,64", "brackets do not match"),
        ("--search=seed=1,2", "lucky seed"),
        ("--search=log_interval=1,2", "does not change what a run learns"),
        ("--search=lam=0.9,1 --search=lam=0.5,1", "twice"),
        ("--search=nminibatches=1,2 --search=minibatch_size=8,16", "alternatives"),
        ("--search=nminibatches=2,5000", "more than the 1024 rows"),
        ("--search=memory_window=8,16", "--memory_cell=transformer"),
        ("--search=initial_log_std=-1,0.5", "Box actions"),
        ("--search=network=mlp,absent_module:make", "no module absent_module"),
        ("--num_timesteps=5", "Put it after --"),
        ("-- --trials=5", "Put it before --"),
        ("-- --log_path=elsewhere", "drop --log_path"),
        ("--score=evaluation --metric=fps", "always a return"),
        ("--env=CartPool-v1", "CartPole"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(arguments, advice, tmp_path, capsys):
    assert tune.main(["--env=CartPole-v1", f"--out={tmp_path}/out", *arguments.split()]) == 2
    assert advice in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "text, meant",
    [
        ("nsteps=512,1,024", "1024"),
        ("nsteps=256,1,536", "1536"),
        ("num_timesteps=100,000,200,000", "100000"),
        ("hidden_sizes=512,1,024", "1024"),
        ("ent_coef=0,01", "0.01"),
        ("ent_coef=0.1,0,01", "0.01"),
        ("vf_coef=0,5,1", "0.5"),
        ("lr=2,5e-4,1e-3", "2.5e-4"),
        ("nsteps=1.000,2.000", "without the point"),
    ],
)
def test_a_comma_that_may_be_inside_a_number_is_refused(text, meant):
    with pytest.raises(UsageError, match=f"ambiguous.* {meant}"):
        parse_space([text])


@pytest.mark.parametrize(
    "text, values",
    [
        ("nsteps=64,128,256", ("64", "128", "256")),
        ("num_env=1, 128", ("1", "128")),
        ("num_layers=0,1", ("0", "1")),
        ("ent_coef=0,0.01", ("0.0", "0.01")),
        ("ent_coef=0,1e-3", ("0.0", "0.001")),
        ("lam=0, 1", ("0.0", "1.0")),
    ],
)
def test_other_commas_separate(text, values):
    (choice,) = parse_space([text]).values()
    assert choice.choices == values


def test_a_value_may_need_another_searched_setting():
    cells = "memory_cell=gru,transformer"
    baseline().require_usable(parse_space([cells, "memory_window=16,64"]))
    with pytest.raises(
        UsageError, match="`memory_window` is for"
    ):  # A GRU allows only the default.
        baseline().require_usable(parse_space([cells, "memory_window=16,32"]))


@pytest.mark.parametrize(
    "shape, at_start, halfway",
    [("lambda f: 1e-3*f", 0.02, 0.01), ("lambda x: 1 + 3*x**2", 0.02, 0.00875), (3e-4, 0.02, 0.02)],
)
def test_a_range_keeps_the_shape_of_a_schedule(shape, at_start, halfway):
    rate = Config(lr=flag("lr", FloatDistribution(1e-5, 1, log=True), 0.02, Config(lr=shape))).lr
    rates = [rate(1), rate(0.5)] if callable(rate) else [rate, rate]
    assert rates == pytest.approx([at_start, halfway])


def test_a_narrow_range_keeps_its_figures():
    assert flag("gamma", FloatDistribution(0.999, 0.9999), 0.99954321, Config()) == "0.999543"


@pytest.mark.parametrize("preset", presets.names())
def test_the_default_space_suits_every_preset(preset):
    resolved = presets.resolve(Config(preset=preset), preset)
    start = Baseline(Config(), resolved, Sources(), continuous=True)
    space = default_space(resolved, continuous=True, fixed=())
    start.require_usable(space)
    outside = space.keys() - draws_of(space, resolved).keys()
    assert "lr" in space
    assert outside == (set() if start.resolved.ent_coef else {"ent_coef"})  # 0 has no logarithm.


def test_the_default_space_leaves_out_what_the_user_fixed():
    space = default_space(
        baseline(gamma=0.9, nminibatches=2).resolved, False, fixed=["gamma", "nminibatches"]
    )
    assert not space.keys() & {"gamma", "nminibatches", "minibatch_size"}


def test_best_flags_give_the_winner_whatever_the_preset_says(tmp_path):
    """The preset has a critic_lr and a minibatch_size, and the winner has neither."""
    winner = baseline(preset="mujoco", critic_lr="", nminibatches=2, hidden_sizes="8,4", seed=5)
    (tmp_path / "best.flags").write_text(winner.as_flagfile())
    written = flagfile.read(tmp_path / "best.flags")
    assert Baseline.of(written.replace(seed=5), {}).resolved == winner.resolved
    assert {"env", "num_timesteps", "gamma", "lr", "activation"} <= written.given.keys()
    assert [name for name in written.given if name == "seed" or SETTINGS[name].local] == []
