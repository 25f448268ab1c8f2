import pytest
import torch

import napari_unrolled_cs as ucs
from napari_unrolled_cs.operators.devices import select_device


@pytest.mark.parametrize(
    ("has_cuda", "has_mps", "expected"),
    [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")],
)
def test_auto_prefers_cuda_then_mps(monkeypatch, has_cuda, has_mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(has_cuda))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    assert select_device("auto").type == expected


@pytest.mark.parametrize("name", ["cuda:99", "tpu", ""])
def test_unavailable_device_raises(name):
    with pytest.raises(ucs.Error, match="no device"):
        select_device(name)
