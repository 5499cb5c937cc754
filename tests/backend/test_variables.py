import numpy as np
import pytest
import tensorflow as tf

from tfppo.backend import programs, variables


def test_tensorflow_keeps_no_view_of_an_array_that_is_written_again():
    memory = np.ones(2**16, np.float32)
    variable = tf.Variable(tf.zeros(1024))
    for offset in range(16):  # One of these is aligned as TensorFlow likes it.
        array = memory[offset : offset + 1024]
        variables.write(variable, array)
        tensor = programs._as_tensor(array)
        memory[:] = 2
        variables.read(variable)[:] = 3
        assert set(variables.read(variable)) == set(tensor.numpy()) == {1}
        memory[:] = 1


def test_an_array_of_another_shape_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="shape"):
        variables.write(tf.Variable(tf.zeros(3)), np.zeros(4))
