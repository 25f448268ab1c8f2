"""Building networks from their weights, and the cache that runs and threads share."""

import threading
from collections import OrderedDict
from collections.abc import Mapping
from typing import TypeVar, cast

import torch
from torch import nn

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.operators.devices import get_fastest_dtype
from napari_unrolled_cs.weights.loading import Weights

Network = TypeVar("Network", bound=nn.Module)

MAX_CACHED_NETWORKS = 8
_cache: OrderedDict[tuple[object, ...], nn.Module] = OrderedDict()
"""The least recently used network comes first."""
_cache_lock = threading.Lock()


def load_network(
    weights: Weights,
    network_type: type[Network],
    architecture: Mapping[str, int],
    device: torch.device,
    dtype: torch.dtype = torch.float32,
) -> Network:
    """Return a network from the cache, building it on first use. Callers must not modify it.

    Parameters
    ----------
    weights, network_type, architecture, device, dtype
        As for :func:`build_network`. The weights are identified by the hash of their file.
    """
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    key = (weights.file.sha256, device, dtype, network_type, frozenset(architecture.items()))
    with _cache_lock:
        if key not in _cache:
            _cache[key] = build_network(weights, network_type, architecture, device, dtype)
            if len(_cache) > MAX_CACHED_NETWORKS:
                _cache.popitem(last=False)
        _cache.move_to_end(key)
        return cast(Network, _cache[key])


def release_networks() -> None:
    """Free the networks that are cached between runs, on the CPU and on every GPU.

    A run in progress keeps its network until it ends. The next run loads its network again.
    """
    with _cache_lock:
        _cache.clear()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()


@torch.inference_mode(False)  # inference tensors could not take part in autograd later
def build_network(
    weights: Weights,
    network_type: type[Network],
    architecture: Mapping[str, int],
    device: torch.device,
    dtype: torch.dtype = torch.float32,
) -> Network:
    """Return a new network in evaluation mode, whose parameters need no gradients.

    Parameters
    ----------
    weights
        Its state dictionary.
    network_type
        Its class.
    architecture
        The keyword arguments of that class.
    device
        The device of its parameters.
    dtype
        The type of its ``stages``. All other parameters are float32.
    """
    try:
        with torch.device("meta"):  # skips the random initialisation
            network = network_type(**architecture)
        tensors = {name: torch.tensor(array).float() for name, array in weights.arrays.items()}
        network.load_state_dict(tensors, assign=True)
    except (RuntimeError, TypeError) as error:
        cause = " ".join(str(error).split())[:240]
        raise Error(f"The weights {weights.file.name} do not fit their network: {cause}") from error
    use_channels_last(network.requires_grad_(False).eval())
    if dtype != torch.float32:
        network.get_submodule("stages").to(dtype)
    return network.to(device)


def use_channels_last(network: nn.Module) -> None:
    """Convert the convolution kernels of ``network`` to the channels-last memory format."""
    is_volumetric = any(parameter.ndim == 5 for parameter in network.parameters())
    memory_format = torch.channels_last_3d if is_volumetric else torch.channels_last
    network.to(memory_format=memory_format)  # type: ignore[call-overload]


def resolve_precision(precision: str, device: torch.device) -> torch.dtype:
    """Return the type of a compact network's convolutions.

    Parameters
    ----------
    precision
        ``auto``, ``float32`` or ``bfloat16``.
    device
        ``auto`` selects the fastest type on it.
    """
    return get_fastest_dtype(device) if precision == "auto" else getattr(torch, precision)
