"""The typed and documented keywords match the declared options."""

import inspect
import re
from types import NoneType, UnionType
from typing import Annotated, Union, get_args, get_origin, get_type_hints

import pytest

import napari_unrolled_cs as ucs
from napari_unrolled_cs.api.keywords import ReadKeywords, SimulationKeywords
from napari_unrolled_cs.core.modality import get_readable_modalities, get_simulation_options
from napari_unrolled_cs.modalities.block_cs.options import MatrixOptions, PatternOptions

READ_MODELS = [modality.read_options for modality in get_readable_modalities().values()]
CASES = pytest.mark.parametrize(
    ("function", "keywords", "models"),
    [
        (ucs.read, ReadKeywords, READ_MODELS),
        (ucs.simulate, SimulationKeywords, get_simulation_options()),
    ],
    ids=["read", "simulate"],
)
PARSED_FROM_TEXT = ("ignore", "shape", "wavelength", "voxel_size", "psf_pixel_size")
"""Their keywords also take the text or the sequence that the model converts to a tuple."""


def get_member_types(annotation):
    if get_origin(annotation) is Annotated:
        return get_member_types(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return set().union(*map(get_member_types, get_args(annotation)))
    return {annotation}


def get_declared_types(models):
    types = {}
    for model in models:
        for name, field in model.model_fields.items():
            types.setdefault(name, set()).update(get_member_types(field.annotation))
    return types


@CASES
def test_the_keywords_have_the_declared_names_and_types(function, keywords, models):
    assert get_args(get_type_hints(function)["options"]) == (keywords,)
    annotations = get_type_hints(keywords)
    declared_types = get_declared_types(models)
    assert annotations.keys() == declared_types.keys()
    for name in annotations.keys() - PARSED_FROM_TEXT:
        assert get_member_types(annotations[name]) | {NoneType} == declared_types[name] | {NoneType}


@CASES
def test_every_keyword_is_documented(function, keywords, models):
    section = inspect.getdoc(function).partition("Other Parameters")[2]
    assert set(re.findall(r"^(\w+) : ", section, re.MULTILINE)) == get_declared_types(models).keys()


@pytest.mark.parametrize(
    ("function", "model"),
    [(ucs.sensing_matrix, MatrixOptions), (ucs.export_patterns, PatternOptions)],
)
def test_explicit_keywords_have_the_declared_defaults(function, model):
    parameters = inspect.signature(function).parameters
    for name, field in model.model_fields.items():
        assert parameters[name].default == field.default
