import numpy as np

import tfppo
from tests.playground import Walk, bare
from tests.ppo.toys import flat


def test_weight_decay_shrinks_every_variable_by_the_rate_times_the_decay():
    def before_and_after(weight_decay):
        config = bare(optimizer="sgd", lr=0.1, weight_decay=weight_decay, policy_gain=1)
        agent = tfppo.PPO(Walk, config)
        return flat(agent.policy.trainable_variables), flat(
            agent.learn(1).policy.trainable_variables
        )

    (start, plain), (_, decayed) = before_and_after(None), before_and_after(0.5)
    np.testing.assert_allclose(plain - decayed, 0.05 * start, atol=1e-6)
