"""Dopamine's networks and ours, for use from Python: Dopamine's own modules do not import.

A network of your own returns one of the three `...NetworkType` tuples.
"""

from lerl.agents.dopamine import atari_lib, minatar_env, networks
from lerl.agents.perceptions import InverseDynamics, Reconstruction
from lerl.agents.quantile_networks import (
    ClassicControlImplicitQuantileNetwork,
    MinatarImplicitQuantileNetwork,
)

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
    "ClassicControlDQNNetwork",
    "ClassicControlImplicitQuantileNetwork",
    "ClassicControlRainbowNetwork",
    "DQNNetworkType",
    "FullRainbowNetwork",
    "ImpalaDQNNetwork",
    "ImplicitQuantileNetwork",
    "ImplicitQuantileNetworkType",
    "InverseDynamics",
    "JaxFourierDQNNetwork",
    "MinatarDQNNetwork",
    "MinatarImplicitQuantileNetwork",
    "MinatarQuantileNetwork",
    "MinatarRainbowNetwork",
    "NatureDQNNetwork",
    "QuantileNetwork",
    "RainbowNetwork",
    "RainbowNetworkType",
    "Reconstruction",
]
