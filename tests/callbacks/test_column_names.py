import tfppo
from tests.playground import Walk, column, rows, tiny


def test_an_info_key_with_a_comma_keeps_its_column(tmp_path):
    class Commas(Walk):
        def step(self, action):
            return *super().step(action)[:4], {"a,b": 2.0}

    tfppo.PPO(Commas, tiny(info_keys=["a,b"], log_path=tmp_path)).learn(1)
    assert column(tmp_path, "info/a,b") == [2]
    assert float(rows(tmp_path / "0.0.monitor.csv")[0]["a,b"]) == 2
