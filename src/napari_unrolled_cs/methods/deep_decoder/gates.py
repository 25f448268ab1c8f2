"""The refinement units that both presets share: gates computed from the guide."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

GateMaps = dict[str, Tensor]
"""The mean of each gate over its channels, at the guide's size, by name."""


class RefinementUnits(NamedTuple):
    """The levels, from the finest at 0, that have each refinement unit. An omitted gate is 1."""

    upsampling: Collection[int]
    feature: Collection[int]


def apply_gate(
    features: Tensor, gate: Tensor, name: str, gate_maps: GateMaps | None, size: torch.Size
) -> Tensor:
    """Return the gated features.

    Parameters
    ----------
    features, gate
        ``(1, C, h, w)``.
    name
        The key of the gate in ``gate_maps``.
    gate_maps
        Receives the map of the gate, unless it is None.
    size
        The height and width of that map.
    """
    if gate_maps is not None:
        mean_gate = gate.mean(dim=1, keepdim=True)
        gate_maps[name] = functional.interpolate(mean_gate, size, mode="bilinear")[0, 0]
    return features * gate
