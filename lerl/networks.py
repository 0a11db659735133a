"""Dopamine's networks and ours, for use from Python: Dopamine's own modules do not import.

A network of your own returns one of the `...NetworkType` tuples.
"""

from lerl.algorithms.actor_critics import (
    ActorCriticNetwork,
    ImagePPONetwork,
    PPOActorCriticNetwork,
    PPODiscreteActorCriticNetwork,
    PPONetworkType,
)
from lerl.algorithms.dopamine.gapls import InverseDynamics, Reconstruction
from lerl.algorithms.dopamine.imports import atari_lib, minatar_env, networks
from lerl.algorithms.dopamine.networks import (
    ClassicControlImplicitQuantileNetwork,
    DataEfficientRainbowNetwork,
    ImageDQNNetwork,
    ImageRainbowNetwork,
    MinatarImplicitQuantileNetwork,
    MotionNetwork,
    YoungTianNetwork,
)
from lerl.algorithms.pqn import PQNDenseNetwork, PQNMinatarNetwork, PQNNatureNetwork

DQNNetworkType = atari_lib.DQNNetworkType
RainbowNetworkType = atari_lib.RainbowNetworkType
ImplicitQuantileNetworkType = atari_lib.ImplicitQuantileNetworkType

ClassicControlDQNNetwork = networks.ClassicControlDQNNetwork
ClassicControlRainbowNetwork = networks.ClassicControlRainbowNetwork
FullRainbowNetwork = networks.FullRainbowNetwork
ImpalaDQNNetwork = networks.ImpalaDQNNetwork
ImplicitQuantileNetwork = networks.ImplicitQuantileNetwork
JaxFourierDQNNetwork = networks.JaxFourierDQNNetwork
MinatarDQNNetwork = minatar_env.MinatarDQNNetwork
MinatarQuantileNetwork = minatar_env.MinatarQuantileNetwork
MinatarRainbowNetwork = minatar_env.MinatarRainbowNetwork
NatureDQNNetwork = networks.NatureDQNNetwork
QuantileNetwork = networks.QuantileNetwork
RainbowNetwork = networks.RainbowNetwork

__all__ = [
    "ActorCriticNetwork",
    "ClassicControlDQNNetwork",
    "ClassicControlImplicitQuantileNetwork",
    "ClassicControlRainbowNetwork",
    "DQNNetworkType",
    "DataEfficientRainbowNetwork",
    "FullRainbowNetwork",
    "ImageDQNNetwork",
    "ImagePPONetwork",
    "ImageRainbowNetwork",
    "ImpalaDQNNetwork",
    "ImplicitQuantileNetwork",
    "ImplicitQuantileNetworkType",
    "InverseDynamics",
    "JaxFourierDQNNetwork",
    "MinatarDQNNetwork",
    "MinatarImplicitQuantileNetwork",
    "MinatarQuantileNetwork",
    "MinatarRainbowNetwork",
    "MotionNetwork",
    "NatureDQNNetwork",
    "PPOActorCriticNetwork",
    "PPODiscreteActorCriticNetwork",
    "PPONetworkType",
    "PQNDenseNetwork",
    "PQNMinatarNetwork",
    "PQNNatureNetwork",
    "QuantileNetwork",
    "RainbowNetwork",
    "RainbowNetworkType",
    "Reconstruction",
    "YoungTianNetwork",
]
