"""The typed and documented keywords of the workflows match the declarations."""

import dataclasses
import inspect
import re
import typing

import pytest
import torch

import napari_unrolled_cs as ucs
from napari_unrolled_cs.api.run_keywords import BatchKeywords, MethodKeywords
from napari_unrolled_cs.core.batch_options import BatchOptions
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import get_read_options_type
from napari_unrolled_cs.core.options import declare_option

CONVERTED_NAMES = {"device", "weights", "upsampling_units", "feature_units"}
"""Their declarations convert several types to a string."""


def list_documented_keywords(function):
    section = inspect.getdoc(function).split("Other Parameters")[1].split("\nReturns\n")[0]
    return set(re.findall(r"^(\w+) :", section, re.MULTILINE))


def list_parameter_names():
    return {name for method in METHODS.values() for name in method.parameters.model_fields}


def test_every_method_parameter_is_typed_and_documented():
    assert set(MethodKeywords.__annotations__) == list_parameter_names()
    assert list_documented_keywords(ucs.reconstruct) == list_parameter_names()


@pytest.mark.parametrize("method", METHODS)
def test_keyword_types_match_the_declaration(method):
    keyword_types = typing.get_type_hints(MethodKeywords, localns={"torch": torch})
    for name, option in METHODS[method].parameters.model_fields.items():
        if name not in CONVERTED_NAMES:
            assert keyword_types[name] | option.annotation == keyword_types[name], name


def test_every_batch_option_is_typed_and_documented():
    aliases = {
        alias for method in METHODS.values() for alias in method.parameters.get_aliases().values()
    }
    batch_names = set(BatchOptions.model_fields) | aliases
    expected = batch_names | list_parameter_names() | set(get_read_options_type().model_fields)
    assert set(BatchKeywords.__annotations__) == expected
    assert list_documented_keywords(ucs.reconstruct_folder) == batch_names


def test_method_that_is_registered_later_takes_its_parameters(measurement, tmp_path, request):
    class CustomParameters(METHODS["linear"].parameters):
        momentum: float = declare_option(0.0, "Unused by the solver.")

    METHODS.register(
        dataclasses.replace(METHODS["linear"], name="custom", parameters=CustomParameters)
    )
    request.addfinalizer(lambda: METHODS.unregister("custom"))
    input_path = ucs.write(tmp_path / "measurement.ucs", measurement)
    ucs.reconstruct_folder([input_path], tmp_path / "out", "custom", format=".ucs", momentum=0.5)
    results = [
        ucs.reconstruct(measurement, "custom", momentum=0.5),
        ucs.compare(measurement, "custom", momentum=0.5).best,
        ucs.read_result(tmp_path / "out/measurement.ucs"),
    ]
    assert [result.recipe["parameters"]["momentum"] for result in results] == [0.5] * 3
