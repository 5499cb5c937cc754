"""tools/check_device.py on the second of two logical CPUs, which stands in for a GPU."""

import sys

import tensorflow as tf

from tfppo.backend import graphs, programs
from tools import check_device

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
graphs.has_gpu = programs.has_gpu = lambda: True
for settings in check_device.RUNS.values():
    settings["hidden_sizes"] = (4,)
sys.exit(check_device.main(["--device=CPU:1", "--runs", *sys.argv[1:]]))
