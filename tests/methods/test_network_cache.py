"""The cache of networks, and the optimiser of the deep decoder."""

import copy
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from helpers import run_python

import napari_unrolled_cs as ucs
from napari_unrolled_cs.methods.deep_decoder.fast_network import FastDecoder
from napari_unrolled_cs.methods.deep_decoder.gates import RefinementUnits
from napari_unrolled_cs.methods.deep_decoder.optimizer import EagerAdam
from napari_unrolled_cs.methods.networks import load_network
from napari_unrolled_cs.methods.ufc_net.network import CompactUFCNet
from napari_unrolled_cs.weights.loading import load_weights


def load_ufc_net(name="ufc-learned", device="cpu", dtype=torch.float32):
    weights = load_weights(name)
    architecture = weights.card.architecture
    return load_network(weights, CompactUFCNet, architecture, torch.device(device), dtype)


def test_networks_are_cached_by_hash_device_and_dtype():
    network = load_ufc_net()
    assert load_ufc_net(str(load_weights("ufc-learned").file.path)) is network
    assert load_ufc_net("ufc-any") is not network
    assert load_ufc_net(device="meta") is not network
    assert load_ufc_net(dtype=torch.bfloat16) is not network


def test_threads_share_one_network():
    ucs.release_networks()
    with ThreadPoolExecutor(4) as pool:
        networks = list(pool.map(load_ufc_net, ["ufc-learned"] * 4))
    assert all(network is networks[0] for network in networks)


def test_release_frees_the_networks():
    reference = weakref.ref(load_ufc_net())
    assert reference() is not None
    ucs.release_networks()
    assert reference() is None


def test_release_does_not_affect_a_run_in_progress(measurement):
    expected = ucs.reconstruct(measurement).image
    result = ucs.start(measurement).run(lambda done, total: ucs.release_networks())
    np.testing.assert_array_equal(result.image, expected)


def test_network_built_in_inference_mode_supports_autograd():
    ucs.release_networks()
    with torch.inference_mode():
        network = load_ufc_net()
    assert not any(parameter.is_inference() for parameter in network.parameters())


def test_eager_adam_equals_adam():
    actual = FastDecoder(1, 2, RefinementUnits({0}, {1}), seed=0)
    expected = copy.deepcopy(actual)
    torch.manual_seed(0)
    guide = torch.rand(1, 1, 16, 16)
    code = torch.rand(1, 2, 4, 4)
    for network, optimizer_type in ((actual, EagerAdam), (expected, torch.optim.Adam)):
        optimizer = optimizer_type(network.parameters(), 0.01, (0.9, 0.99), fused=True)
        for _ in range(4):
            optimizer.zero_grad()
            (network(guide, code) - guide).square().mean().backward()
            optimizer.step()
    assert actual.head.weight.any()
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=0, rtol=0)


def test_reconstruction_does_not_import_the_torch_compiler():
    output = run_python("""
        import sys
        import numpy as np
        import napari_unrolled_cs as ucs

        cube = np.random.default_rng(0).random((12, 32, 32))
        ucs.reconstruct(ucs.simulate(cube[:4], "pair", band_axis=0), steps=2)
        ucs.reconstruct(ucs.simulate(cube, "cassi", band_axis=0), weights="dpu-cassi")
        print("torch._dynamo" in sys.modules)
    """)
    assert output == "False"
