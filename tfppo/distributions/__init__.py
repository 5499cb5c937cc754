"""Action distributions: the protocol, the built-in ones, and that of a whole action."""

from tfppo.distributions.action import ActionDistribution
from tfppo.distributions.base import Distribution
from tfppo.distributions.beta import Beta
from tfppo.distributions.gaussian import Gaussian
from tfppo.distributions.noise import Noise
from tfppo.distributions.tanh import TanhGaussian

__all__ = ["ActionDistribution", "Beta", "Distribution", "Gaussian", "Noise", "TanhGaussian"]

BY_NAME: dict[str, type[Distribution]] = {"gaussian": Gaussian, "beta": Beta, "tanh": TanhGaussian}
