"""The declaration of a modality, and the registry of all modalities."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import create_model

from napari_unrolled_cs.core.axis_convention import Arguments, AxisConvention
from napari_unrolled_cs.core.detection import DetectionInput, Evidence
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.file_hooks import FileHooks
from napari_unrolled_cs.core.inference_hooks import InferenceHooks
from napari_unrolled_cs.core.interface_hooks import InterfaceHooks
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.read_hooks import ReadHooks
from napari_unrolled_cs.core.read_options import ReadOptions, Source
from napari_unrolled_cs.core.registry import Registry
from napari_unrolled_cs.core.simulation_options import SimulationOptions


@dataclass(frozen=True)
class SimulationSpec:
    """The declaration of a forward model that ``simulate`` can apply."""

    name: str
    """The value of ``kind`` in ``simulate``."""
    title: str
    """The label in forms."""
    options: type[SimulationOptions]
    """Gives the keywords, the flags and the form."""
    simulator: str
    """The import path of ``function(image, options, source)``, so that torch loads only then."""
    accepts_complex_images: bool = False
    """Whether the image may have a complex dtype."""
    undersampler: str | None = None
    """The import path of ``function(measurement, options)``, if fully sampled data of this
    modality can take the place of the image."""


@dataclass(frozen=True)
class Modality:
    """The declaration of a type of measurement. Flags, forms and recipes derive from it."""

    name: str
    """The value of ``kind`` in options and in stored files."""
    title: str
    """The label in forms and messages."""
    measurement_type: type[Measurement]
    """The class whose ``kind`` is ``name``."""
    physics_module: str
    """The import path of the module with ``build_operators`` and, optionally, ``calibrate``."""
    read_options: type[ReadOptions] = ReadOptions
    """Gives the keywords of ``read``, the flags and the form fields."""
    variable_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The lower-case names that files use for each argument (its role)."""
    detect: Callable[[DetectionInput, ReadOptions], int] = lambda contents, options: Evidence.NONE
    """Returns the priority with which it claims a file's arrays, given the options of all
    modalities: a union of `Evidence` flags, or 0 for no match."""
    build_measurement: Callable[[Arguments, object], Measurement] | None = None
    """Builds the measurement from the file's variables merged with the options. Its second
    argument names the source in messages. None if no file can hold the measurement."""
    required_input: str | None = None
    """The read option without which plain values are not a measurement."""
    axis_convention: AxisConvention = field(default_factory=AxisConvention)
    """The axis letters, the singleton axes and the geometry of the data."""
    read_hooks: ReadHooks = field(default_factory=ReadHooks)
    """The optional steps of reading."""
    simulations: tuple[SimulationSpec, ...] = ()
    """The forward models that ``simulate`` offers."""
    file_hooks: FileHooks = field(default_factory=FileHooks)
    """What file formats need to know of this modality."""
    interface_hooks: InterfaceHooks = field(default_factory=InterfaceHooks)
    """What layers, widgets and commands need to know of this modality."""
    compute_scores: Callable[[Any, Any], dict[str, float]] | None = None
    """Returns further metrics for the report, given a complete image and its measurement."""
    reduce_resolution: Callable[[Any], Measurement | None] | None = None
    """Returns a downsampled measurement whose reference is the original data (Wald's protocol),
    or None if that does not apply. It then replaces hold-out validation, through the ``rmse``
    of ``compute_scores``."""
    inference_hooks: InferenceHooks = field(default_factory=InferenceHooks)
    """How its data are normalised, and its results checked."""
    rank: int = 100
    """The position in lists. Lower ranks come first."""


MODALITIES = Registry("napari_unrolled_cs.modalities", Modality)


def get_modality(measurement: Measurement) -> Modality:
    """Return the modality of a measurement.

    Parameters
    ----------
    measurement
        An instance of a registered ``measurement_type``.
    """
    return MODALITIES[measurement.kind]


def get_readable_modalities() -> dict[str, Modality]:
    """Return the modalities that files can hold, by name."""
    return {name: modality for name, modality in MODALITIES.items() if modality.build_measurement}


def get_simulations() -> dict[str, SimulationSpec]:
    """Return the simulations of all modalities, by name."""
    return {spec.name: spec for modality in MODALITIES.values() for spec in modality.simulations}


def get_simulation_options() -> list[type[SimulationOptions]]:
    """Return the option models of all simulations."""
    return [spec.options for spec in get_simulations().values()]


def get_scene_option_names() -> tuple[str, ...]:
    """Return the array options that belong to one scene, which a recipe does not pass on."""
    names = (name for entry in MODALITIES.values() for name in entry.read_hooks.scene_options)
    return (*names, "reference")


def get_read_options_type() -> type[ReadOptions]:
    """Return the model with the read options of all registered modalities."""
    modalities = get_readable_modalities()
    models = tuple(modality.read_options for modality in modalities.values())
    return _merge_read_options(tuple(modalities), models)


def get_array_option_names() -> frozenset[str]:
    """Return the names of the read options that take an array, a layer or a file."""
    declarations = get_read_options_type().model_fields
    return frozenset(name for name, option in declarations.items() if option.annotation is Source)


@functools.cache
def _merge_read_options(
    kinds: tuple[str, ...], models: tuple[type[ReadOptions], ...]
) -> type[ReadOptions]:
    """Derive one model from ``models``, whose ``kind`` is one of ``kinds``."""
    signatures: dict[str, tuple[object, object]] = {}
    for model in models:
        for name, option in model.model_fields.items():
            signature = (option.annotation, option.default)
            if signatures.setdefault(name, signature) != signature:
                raise Error(
                    f"{model.__name__} declares the read option {name!r} with another type or "
                    "default than an earlier modality. Rename it, since both would have one flag."
                )
    bases = tuple(
        model
        for model in dict.fromkeys(models)
        if not any(other is not model and issubclass(other, model) for other in models)
    )
    kind_type = Literal[kinds] | None  # type: ignore[valid-type]
    return create_model(
        "AllReadOptions",
        __base__=bases,
        __doc__="The read options of all modalities.",
        kind=(kind_type, ReadOptions.model_fields["kind"]),
    )
