"""Flags derive from the registries, and different options never have one flag by accident."""

from dataclasses import replace

import pytest

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import build_parser
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import MODALITIES
from napari_unrolled_cs.core.options import declare_option
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.core.read_options import ReadOptions

PARSER = build_parser()  # a collision among the built-in options fails at import
COMMAND = ["reconstruct", "in.npy", "-o", "out.npy"]


@pytest.fixture
def register_method():
    """Return a function that registers a method with one further parameter."""

    def register_parameter(name, annotation=float, **metadata):
        namespace = {
            "__annotations__": {name: annotation},
            name: declare_option(annotation(), "A new parameter.", **metadata),
        }
        parameters = type("NewParameters", (Parameters,), namespace)
        METHODS.register(replace(METHODS["linear"], name="new", parameters=parameters))

    yield register_parameter
    METHODS.unregister("new")


def test_an_alias_separates_two_options_with_one_name():
    arguments = PARSER.parse_args([*COMMAND, "--step", "2", "--step-size", "0.5"])
    assert arguments.step == "2"
    assert arguments.step_size == "0.5"


def test_a_method_registered_later_gets_its_flags(register_method):
    register_method("damping")
    arguments = build_parser().parse_args([*COMMAND, "--method", "new", "--damping", "3"])
    assert arguments.damping == "3"


def test_a_modality_registered_later_gets_its_flags():
    class NewReadOptions(ReadOptions):
        exposure: float | None = declare_option(None, "The exposure time.")

    MODALITIES.register(replace(MODALITIES["degraded"], name="new", read_options=NewReadOptions))
    try:
        arguments = build_parser().parse_args([*COMMAND, "--kind", "new", "--exposure", "3"])
    finally:
        MODALITIES.unregister("new")
    assert arguments.exposure == "3"


@pytest.mark.parametrize("name", ["step", "iterations", "pattern", "recipe"])
def test_a_different_option_with_an_existing_flag_is_an_error(register_method, name):
    register_method(name)
    with pytest.raises(ucs.Error, match=f"--{name}") as error:
        build_parser()
    assert "NewParameters" in str(error.value)


def test_a_shared_option_uses_the_existing_flag(register_method):
    register_method("iterations", int, shared=True)
    assert build_parser().parse_args([*COMMAND, "--iterations", "3"]).iterations == "3"


def test_a_boolean_cannot_share_the_flag_of_a_number(register_method):
    register_method("iterations", bool, shared=True)
    with pytest.raises(ucs.Error, match="boolean"):
        build_parser()
