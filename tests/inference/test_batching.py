"""Frames and tiles of one shape are solved together."""

import numpy as np
import pytest
import torch
from helpers import compute_relative_error, make_stack
from torch.utils._python_dispatch import TorchDispatchMode

import napari_unrolled_cs as ucs
from napari_unrolled_cs.inference import jobs
from napari_unrolled_cs.operators.devices import use_thread_count

KINDS = ["block-cs", "cassi", "mri", "blur"]


class OperationCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **(kwargs or {}))


def count_operations(measurement):
    calibrated = ucs.reconstruct(measurement, residual_check="report").measurement
    with use_thread_count(1), OperationCounter() as counter:
        ucs.reconstruct(calibrated, noise=0.01, residual_check="report")
    return counter.count


@pytest.mark.parametrize("kind", KINDS)
def test_eight_frames_cost_about_the_tensor_operations_of_one(kind, camera_image):
    single_count = count_operations(make_stack(kind, camera_image, 1))
    assert count_operations(make_stack(kind, camera_image, 8)) < 1.3 * single_count


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_gives_the_images_of_single_frames(kind, camera_image, monkeypatch):
    stack = make_stack(kind, camera_image, 4).replace_metadata(noise=None)
    batched = ucs.reconstruct(stack, precision="float32")
    monkeypatch.setattr(jobs, "CPU_BATCH_PIXELS", 1)
    single = ucs.reconstruct(stack, precision="float32")
    assert compute_relative_error(batched.image, single.image) < 1e-3
    assert batched.report["misfit"] == pytest.approx(single.report["misfit"], rel=0.01, abs=1e-5)


def test_the_stages_of_a_batch_end_in_its_result(camera_image):
    result = ucs.reconstruct(make_stack("block-cs", camera_image, 3), precision="float32")
    np.testing.assert_allclose(ucs.iterates(result)[-1], result.image, atol=1e-4)


@pytest.mark.parametrize("tile", [None, 32])
@pytest.mark.parametrize("kind", KINDS)
def test_two_threads_give_the_image_of_one(kind, tile, camera_image):
    stack = make_stack(kind, camera_image, 3)
    with use_thread_count(1):
        expected = ucs.reconstruct(stack, tile=tile, precision="float32").image
    with use_thread_count(2):
        image = ucs.reconstruct(stack, tile=tile, precision="float32").image
        assert torch.get_num_threads() == 2
    assert compute_relative_error(image, expected) < 2e-3
