"""Measurements of a user-defined linear operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from typing_extensions import override

from napari_unrolled_cs.core.arrays import (
    as_numeric_array,
    format_shape,
    require_finite,
    to_float64,
)
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Index, Measurement, Preview
from napari_unrolled_cs.core.preview import make_raster_preview


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Measurement):
    """A custom operator: ``y = forward(x)`` for one real image ``x``. It cannot be saved.

    A run checks that ``adjoint`` is the adjoint of ``forward``.

    Parameters
    ----------
    data
        Real or complex, of any shape. If it is a tensor, the functions get tensors on its device.
    forward
        A torch function from an image to data, neither with a batch axis. Or a deepinv
        physics object: anything with ``A`` and ``A_adjoint``, which take batches.
    adjoint
        The adjoint of ``forward``, from data to an image.
    shape
        ``(H, W)`` or ``(C, H, W)``. Inferred from a physics object, if the data are a tensor.
    home
        The device of the functions' tensors. That of the data when absent.
    noise, reference, geometry, reading, source_files
        Keyword-only: the noise standard deviation in the data's units, the ground truth for
        metrics, the image's `Geometry`, and the provenance that `read` records.
    """

    kind: ClassVar[str] = "linear"
    forward: Any
    adjoint: Callable[[Any], Any] | None = None
    shape: Index | None = None
    home: str | None = None

    def __post_init__(self) -> None:
        physics = self.forward
        provided_data = self.data
        self._set_fields(
            data=as_numeric_array(provided_data, "data", "biufc"),
            home=self.home or str(getattr(provided_data, "device", "cpu")),
        )
        if hasattr(physics, "A") and hasattr(physics, "A_adjoint"):
            batch_index = slice(None) if self.data.shape[:1] == (1,) else None
            self._set_fields(
                forward=lambda x: physics.A(x.reshape(1, -1, *x.shape[-2:])),
                adjoint=lambda y: physics.A_adjoint(y[batch_index]),
            )
            if self.shape is None and hasattr(provided_data, "detach"):
                channel_count, *spatial_shape = physics.A_adjoint(provided_data[batch_index]).shape[
                    1:
                ]
                self._set_fields(
                    shape=spatial_shape if channel_count == 1 else (channel_count, *spatial_shape)
                )
        if not (callable(self.forward) and callable(self.adjoint)):
            raise Error(
                "Linear needs two functions, forward and adjoint, "
                "or a physics object with A and A_adjoint."
            )
        sizes = np.ravel(() if self.shape is None else self.shape)
        if len(sizes) not in (2, 3) or sizes.dtype.kind not in "iu" or sizes.min() < 1:
            raise Error(f"The shape of the image must be (H, W) or (C, H, W), not {self.shape!r}.")
        self._set_fields(shape=tuple(sizes.tolist()))
        super().__post_init__()

    @property
    @override
    def stack_shape(self) -> Index:
        return ()

    @property
    @override
    def frame_shape(self) -> Index:
        return self.shape or ()

    @property
    @override
    def colour_axis(self) -> int | None:
        return 0 if self.frame_shape[:-2] == (3,) else None

    @override
    def load_frame(self, index: Index) -> np.ndarray:
        """Return one float64 row, with real and imaginary parts interleaved for complex data."""
        return to_float64(require_finite(self.data, "data")).reshape(1, -1).view(np.float64)

    @override
    def to_input_layout(self, samples: np.ndarray) -> np.ndarray:
        return samples.view(np.result_type(self.data.dtype, np.float64)).reshape(self.data.shape)

    @override
    def make_preview(self, data: Array | None = None) -> Preview:
        values = np.asarray(self.data if data is None else data)
        return make_raster_preview(values, (), self.frame_shape)

    @override
    def get_summary(self) -> dict[str, str]:
        return {"data": f"{format_shape(self.data.shape)}, of your own operator"}
