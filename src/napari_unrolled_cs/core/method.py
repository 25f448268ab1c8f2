"""The declaration of a method, and the registry from which forms, flags and recipes derive."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.core.registry import Registry

SplineCurves = list[tuple[np.ndarray, np.ndarray]]
"""The knots and the values of each layer's activations, both ``(channels, knots)``."""


@dataclass(frozen=True)
class Method:
    """The declaration of a reconstruction method."""

    name: str
    title: str
    summary: str
    citation: str
    accepts: tuple[type[Measurement], ...]
    """The base classes of its measurements. :meth:`accepts_type` applies the other conditions."""
    solver: str
    """The import path of ``(problem, parameters) -> Solver``, so that torch loads only then."""
    parameters: type[Parameters]
    _: KW_ONLY
    weights: tuple[str, ...] = ()
    """The registry names that its form offers."""
    specialised_solvers: Mapping[str, str] = field(default_factory=dict)
    """Import paths that replace ``solver`` for some modalities, by their names."""
    select_default_weights: Callable[[Measurement], str] | None = None
    """Names the weights that fine-tuning starts from, if the solver may run without any."""
    supports_fine_tuning: bool = True
    """Whether ``train`` can continue from its weights, if it has any."""
    supports_volumes: bool = True
    """Whether it takes images with three spatial axes."""
    supports_joint_priors: bool = True
    """Whether it takes measurements whose ``needs_joint_prior`` is true."""
    find_mismatch: Callable[[Measurement], str | None] = lambda measurement: None
    """Returns why it refuses a measurement of an accepted type, as in ``needs a psf``, or None."""
    denoises: bool = False
    """Whether it treats an image with no forward model as a noisy image."""
    requires_psf: bool = False
    """Whether it only deconvolves, so that its widget asks for a PSF or the optics."""
    has_attention_maps: bool = False
    """Whether ``attention_maps`` takes its results."""
    has_gate_maps: bool = False
    """Whether its results have ``gates``."""
    load_splines: Callable[[str], SplineCurves] | None = None
    """Returns the learned activations in the named weights, for a plot."""
    is_baseline: bool = False
    """Whether the demo compares the default method with it."""
    rank: int = 100
    """The first method by rank that accepts a measurement is its default."""

    @property
    def is_tunable(self) -> bool:
        """Whether it has weights that ``train`` can fine-tune."""
        return bool(self.weights) and self.supports_fine_tuning

    def load_solver(self, measurement: Measurement) -> Callable[..., Any]:
        """Import and return the function that creates the solver for ``measurement``."""
        return pkgutil.resolve_name(self.specialised_solvers.get(measurement.kind, self.solver))

    def accepts_type(self, measurement_type: type[Measurement]) -> bool:
        """Return whether the method takes measurements of the class ``measurement_type``."""
        if measurement_type.needs_joint_prior and not self.supports_joint_priors:
            return False
        return issubclass(measurement_type, self.accepts)

    def accepts_measurement(self, measurement: object) -> bool:
        """Return whether ``measurement`` is a measurement that the method takes."""
        if not isinstance(measurement, Measurement) or not self.accepts_type(type(measurement)):
            return False
        has_valid_ndim = self.supports_volumes or measurement.spatial_ndim == 2
        return has_valid_ndim and self.find_mismatch(measurement) is None


METHODS = Registry("napari_unrolled_cs.methods", Method)


def list_methods(measurement: Measurement) -> list[Method]:
    """Return the methods that accept ``measurement``, best first."""
    return [method for method in METHODS.values() if method.accepts_measurement(measurement)]


def select_method(measurement: Measurement, name: str | None) -> Method:
    """Return a method that accepts a measurement.

    Parameters
    ----------
    measurement
        The measurement to reconstruct.
    name
        The name of the method. None selects the first by rank.
    """
    methods = list_methods(measurement)
    if name is None:
        return methods[0]
    names = [method.name for method in methods]
    if name in names:
        return METHODS[name]
    if name not in list(METHODS):  # a list, because a user's value may be unhashable
        reason = "is not a method"
    elif METHODS[name].accepts_type(type(measurement)):
        reason = METHODS[name].find_mismatch(measurement) or (
            f"does not take images with {measurement.spatial_ndim} spatial axes"
        )
    else:
        reason = f"does not take {measurement.kind} measurements"
    raise Error(f"{name!r} {reason}. Choose from: {', '.join(names)}.")
