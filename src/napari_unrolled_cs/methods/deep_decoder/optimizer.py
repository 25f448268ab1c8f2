"""Torch's Adam, without the import of torch's compiler that delays its first use by a second."""

import inspect

import torch


class EagerAdam(torch.optim.Adam):
    """``torch.optim.Adam`` without the decorators for ``torch.compile``, which import Dynamo."""

    add_param_group = inspect.unwrap(torch.optim.Adam.add_param_group)
    zero_grad = inspect.unwrap(torch.optim.Adam.zero_grad)
    step = torch.no_grad()(inspect.unwrap(torch.optim.Adam.step))
