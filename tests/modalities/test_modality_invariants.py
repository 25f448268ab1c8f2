"""Properties that every registered modality has."""

import numpy as np
import pytest
from helpers import compute_relative_error

import napari_unrolled_cs as ucs
from napari_unrolled_cs.core.method import select_method
from napari_unrolled_cs.core.modality import MODALITIES, get_readable_modalities, get_simulations


@pytest.fixture(scope="module", params=get_simulations())
def simulated(request, cube):
    return ucs.simulate(cube[::7, :32, :40], request.param, noise=0.005)


def scale_measurement(measurement, factor):
    arguments = measurement.get_init_arguments()
    arguments.update(data=factor * measurement.data, noise=None, reference=None)
    return type(measurement)(**arguments)


def test_every_readable_modality_has_a_simulation():
    assert all(modality.simulations for modality in get_readable_modalities().values())


@pytest.mark.parametrize("name", MODALITIES)
def test_the_name_is_the_kind_of_the_measurement(name):
    assert MODALITIES[name].measurement_type.kind == name


@pytest.mark.parametrize("method", ["linear", None])
def test_scaling_the_data_scales_the_result(simulated, method):
    parameter_names = select_method(simulated, method).parameters.model_fields
    parameters = {"precision": "float32", "steps": 2}
    parameters = {name: value for name, value in parameters.items() if name in parameter_names}
    expected = ucs.reconstruct(scale_measurement(simulated, 1), method, **parameters).image
    for factor in (1e-6, 1e12):
        result = ucs.reconstruct(scale_measurement(simulated, factor), method, **parameters)
        assert compute_relative_error(result.image / factor, expected) < 1e-4


def test_a_ucs_file_keeps_every_field(simulated, tmp_path):
    reloaded = ucs.read(ucs.write(tmp_path / "measurement.ucs", simulated))
    assert type(reloaded) is type(simulated)
    for name, value in simulated.get_stored_fields().items():
        np.testing.assert_array_equal(getattr(reloaded, name), value, name)


def test_a_matlab_file_keeps_the_data_and_the_reference(simulated, tmp_path):
    reloaded = ucs.read(ucs.write(tmp_path / "measurement.mat", simulated))
    assert type(reloaded) is type(simulated)
    np.testing.assert_array_equal(reloaded.data, simulated.data)
    np.testing.assert_array_equal(reloaded.reference, simulated.reference)
