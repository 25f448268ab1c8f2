"""The frames of a measurement that share one noise model, pedestal and intensity scale."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from napari_unrolled_cs.core.measurement import Index
from napari_unrolled_cs.inference.pedestal import Pedestal
from napari_unrolled_cs.methods.base import InverseProblem
from napari_unrolled_cs.operators.devices import to_tensor
from napari_unrolled_cs.operators.noise_model import NoiseModel
from napari_unrolled_cs.operators.physics import CorrectedFrame, load_corrected_frame


@dataclass(frozen=True)
class Normalization:
    """The affine map from a solver's image to the data's: ``pedestal + intensity_scale * x``."""

    intensity_scale: float = 1.0
    """The contrast that the solver sees as 1. It is 0 if the pedestal explains all samples."""
    pedestal: Pedestal = field(default_factory=Pedestal)
    noise: NoiseModel = field(default_factory=lambda: NoiseModel(0.0))
    """In the units of the samples."""
    warnings: tuple[str, ...] = ()

    @property
    def data_range(self) -> float:
        """The magnitude of the image value that the solver sees as 1."""
        if isinstance(self.pedestal.value, complex):
            return abs(self.pedestal.value) + self.intensity_scale
        return abs(self.pedestal.value + self.intensity_scale)

    def to_report(self) -> dict[str, Any]:
        """Return the entries of the report, in the units of the data."""
        value = self.pedestal.value
        return {
            "scale": self.intensity_scale,
            "pedestal": abs(value) if isinstance(value, complex) else value,
            "noise": self.noise.read_std if self.noise.gain else self.noise.std,
            "gain": self.noise.gain,
            "offset": self.noise.offset,
        }


@dataclass(frozen=True)
class Channel:
    """A problem with the normalisation of some of its frames. It converts between their units."""

    raw_problem: InverseProblem
    """Its noise model is not set."""
    normalization: Normalization = field(default_factory=Normalization)
    _frame_cache: dict[tuple[Index, NoiseModel], CorrectedFrame] = field(
        default_factory=dict, compare=False, repr=False
    )
    """Holds the only frame of a measurement, which normalisation and solving both read."""

    @property
    def measurement_scale(self) -> float:
        """The divisor of the samples. It is never 0."""
        return self.normalization.intensity_scale * self.raw_problem.operator_scale or 1.0

    @property
    def problem(self) -> InverseProblem:
        """The problem as a solver sees it."""
        normalization = self.normalization
        noise = normalization.noise.to_solver_units(
            self.measurement_scale, normalization.pedestal.value.real
        )
        return replace(self.raw_problem, noise=noise)

    def replace_normalization(self, **changes: Any) -> "Channel":
        """Return the channel with ``changes`` to the fields of its normalisation."""
        return replace(self, normalization=replace(self.normalization, **changes))

    def load_frame(self, index: Index) -> CorrectedFrame:
        """Read the frame at ``index`` in the data's units, with its defects corrected."""
        measurement = self.raw_problem.measurement
        noise = self.normalization.noise
        if frame := self._frame_cache.get((index, noise)):
            return frame
        frame = load_corrected_frame(measurement, noise, index)
        if not measurement.stack_shape:
            self._frame_cache.clear()
            self._frame_cache[index, noise] = frame
        return frame

    def subtract_pedestal(self, samples: np.ndarray, index: Index) -> np.ndarray:
        """Return the ``samples`` of the frame at ``index``, less those of the pedestal."""
        problem = self.raw_problem
        pedestal = self.normalization.pedestal
        if not pedestal.value:
            return samples
        operator = problem.operators(index)
        response = pedestal.measure_support(problem.measurement, operator, problem.device)
        amplitude = np.asarray(pedestal.value * problem.operator_scale)
        return samples - amplitude * response

    def to_solver_image(self, image: np.ndarray) -> Tensor:
        """Convert one padded frame in the data's units to the solver's units and layout."""
        measurement = self.raw_problem.measurement
        if self.normalization.pedestal.value:
            image = image - self._make_pedestal_image()
        scale = self.normalization.intensity_scale or 1.0
        x = to_tensor(measurement.to_operator_layout(image), self.raw_problem.device, scale)
        return x.reshape(measurement.operator_shape)

    def to_data_image(self, x: Tensor, dtype: np.dtype[np.floating]) -> np.ndarray:
        """Undo :meth:`to_solver_image` for ``x`` on the CPU, in the precision of ``dtype``."""
        measurement = self.raw_problem.measurement
        normalization = self.normalization
        image = measurement.from_operator_layout(x.numpy().reshape(measurement.padded_shape))
        image = image * dtype.type(normalization.intensity_scale)
        if normalization.pedestal.value:
            image += self._make_pedestal_image().astype(image.dtype)
        if normalization.noise.gain:
            np.maximum(image, normalization.noise.offset, out=image)
        return image

    def _make_pedestal_image(self) -> np.ndarray:
        pedestal = self.normalization.pedestal
        return np.asarray(pedestal.value) * pedestal.make_support(self.raw_problem.measurement)
