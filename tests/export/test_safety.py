import pytest
import tensorflow as tf

import tfppo
from tests.training.playground import Walk, tiny
from tfppo.export import saved_model


def test_safe_mode_opens_our_export_and_refuses_one_that_writes_a_file(tmp_path):
    tfppo.PPO(Walk, tiny()).export(tmp_path / "1")
    assert saved_model.load(tmp_path / "1", safe_mode=True).name == "policy"

    module, target = tf.Module(), tmp_path / "written"

    def write():
        tf.io.write_file(str(target), "x")

    module.run = tf.function(write, input_signature=[], autograph=False)
    tf.saved_model.save(module, str(tmp_path / "2"))
    description = tmp_path / "2" / saved_model.DESCRIPTION
    description.parent.mkdir()
    description.write_bytes((tmp_path / "1" / saved_model.DESCRIPTION).read_bytes())
    with pytest.raises(tfppo.UsageError, match="WriteFile"):
        saved_model.load(tmp_path / "2", safe_mode=True)
    assert not target.exists()
