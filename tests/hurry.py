"""What makes TensorFlow quicker over programs that run only a few times."""


def run_eager_ops_directly():
    """Otherwise each is wrapped in a function first. It does not start TensorFlow's runtime."""
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context

    choose = pywrap_tfe.TFE_ContextOptionsSetRunEagerOpAsFunction
    pywrap_tfe.TFE_ContextOptionsSetRunEagerOpAsFunction = lambda options, _: choose(options, False)
    if started := context.context()._context_handle:
        pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(started, False)
