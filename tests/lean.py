"""`python -m tests.lean MODULE ...` runs a module, importing TensorFlow as the commands do."""

import gc
import runpy
import sys

from tfppo.backend import startup

gc.set_threshold(200_000, 20, 20)
startup.import_tensorflow(lean=True)
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
