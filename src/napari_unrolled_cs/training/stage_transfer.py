"""Initialising an unrolled network from weights that have another number of stages."""

import re
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from napari_unrolled_cs.methods.ufc_net.network import CompactUFCNet

ATTENTION_PERIOD = 3
"""Every third stage has attention, so stages that are three apart have the same layout."""


def map_stages(source_count: int, target_count: int) -> list[int]:
    """Return, for each of ``target_count`` stages, the index of the trained stage that it copies.

    Additional stages repeat those before the last of the ``source_count`` trained ones.
    """
    last_index = source_count - 1
    repeat_start = max(last_index - ATTENTION_PERIOD, 0)
    indices = []
    for index in range(target_count - 1):
        repeated_index = repeat_start + (index - repeat_start) % ATTENTION_PERIOD
        indices.append(index if index < last_index else min(repeated_index, last_index))
    return [*indices, min(last_index, target_count - 1)]


def transfer_stages(
    network: nn.Module, arrays: Mapping[str, np.ndarray], source_count: int
) -> None:
    """Load trained weights into a network.

    Parameters
    ----------
    network
        It has a list ``stages``. Its tensors that have no counterpart are unchanged.
    arrays
        The trained weights by tensor name.
    source_count
        Their number of stages.
    """
    indices = map_stages(source_count, len(list(network.get_submodule("stages").children())))
    for name, tensor in network.state_dict().items():
        source_name = re.sub(
            r"^stages\.(\d+)", lambda match: f"stages.{indices[int(match[1])]}", name
        )
        array = arrays.get(source_name)
        if array is None:
            continue
        if name.startswith("schedule."):  # several values for each stage
            stage_axis = 1 if isinstance(network, CompactUFCNet) else 0
            leading_shape = (-1, source_count) if stage_axis else (source_count, -1)
            array = array.reshape(*leading_shape, *array.shape[1:])
            array = array.take(indices, stage_axis).reshape(tensor.shape)
        tensor.copy_(torch.tensor(array))
