"""A reconstructed image, with its padding, report and recipe."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from napari_unrolled_cs.core.arrays import format_shape, load_magnitude
from napari_unrolled_cs.core.display_range import DisplayRange, compute_display_range
from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.core.geometry import Geometry
from napari_unrolled_cs.core.lazy import Array, load_array
from napari_unrolled_cs.core.measurement import Index, Measurement

# The label and the format string of each report key, in display order.
_ROW_FORMATS = {
    "method": ("Method", "{method}"),
    "network": ("Network", "{network}"),
    "weights": ("Weights", "{weights}"),
    "device": ("Device", "{device}, {precision}"),
    "workers": ("Workers", "{workers}"),
    "time": ("Time", "{time:.3g} s"),
    "scale": ("White", "{scale:.4g}"),
    "noise": ("Noise", "{noise:.3g} ({noise_source})"),
    "gain": ("Photons", "gain {gain:.3g}, offset {offset:.5g}"),
    "defects": ("Defects", "{defects[saturated]} saturated pixels, {defects[outliers]} outliers"),
    "psf": ("PSF", "{psf}"),
    "steps": ("Steps", "{steps}"),
    "strength": ("Strength", "{strength:.3g} of white"),
    "misfit": ("Data misfit", "{misfit:.2%}"),
    "guide_misfit": ("Guide misfit", "{guide_misfit:.2%} of its contrast"),
    "qnr": (
        "QNR",
        "{qnr:.4f} (spectral {spectral_distortion:.3f}, spatial {spatial_distortion:.3f})",
    ),
    "rmse": ("RMSE", "{rmse:.4g}"),
    "ergas": ("ERGAS", "{ergas:.3f}"),
    "psnr": ("PSNR", "{psnr:.2f} dB (peak {peak:.4g})"),
    "band_psnr": ("By band", "{worst_psnr:.1f} to {best_psnr:.1f} dB"),
    "ssim": ("SSIM", "{ssim:.4f}"),
    "spectral_angle": ("Angle", "{spectral_angle:.2f}° between spectra"),
}


def _format_certificate_rows(
    lipschitz_bound: float, step: float, holds: bool, settled: bool, residuals: list[float]
) -> list[tuple[str, str]]:
    """Format the report's ``certificate``, whose stored keys are the parameter names."""
    bound = math.ceil(1e5 * lipschitz_bound) / 1e5
    verdict = (
        "The iteration converges, if it has a fixed point."
        if holds
        else "None: the conditions are not met."
    )
    rows = [
        ("Lipschitz", f"at most {bound:g}, for every image size (1 or less is needed)"),
        ("Step", f"γ‖H‖² at most {step:g} (below 2 is needed)"),
        ("Guarantee", verdict),
    ]
    if residuals:
        state = "Reached" if settled else "Not reached"
        rows.append(
            (
                "Fixed point",
                f"{state}: iteration {len(residuals)} moved by {residuals[-1]:.1e} of white",
            )
        )
    return rows


class Report(dict[str, Any]):
    """The statistics of a run: a dictionary that prints as a table."""

    @property
    def data_range(self) -> float:
        """The reference's peak, or else the intensity scale."""
        return float(self.get("peak") or self["scale"] or 1)

    @property
    def is_partial(self) -> bool:
        """Whether the run solved only a ``part=``, or was stopped early."""
        return bool(self.get("partial") or self.get("stopped_early"))

    def format_rows(self) -> list[tuple[str, str]]:
        """Return the label and the text of each row of the table."""
        band_psnr = self.get("band_psnr", [0])
        values = self | {"worst_psnr": min(band_psnr), "best_psnr": max(band_psnr)}
        rows = [
            (label, template.format_map(values))
            for key, (label, template) in _ROW_FORMATS.items()
            if key in self
        ]
        if "certificate" in self:
            rows += _format_certificate_rows(**self["certificate"])
        return rows + [("Note", note) for note in self.get("notes", ())]

    def __str__(self) -> str:
        return "\n".join(f"{label:<12} {text}" for label, text in self.format_rows())


def get_padding_shapes(measurement: Measurement) -> dict[str, Index]:
    """Return the shapes of the padding strips of a result, by field of :class:`PaddedImage`.

    Parameters
    ----------
    measurement
        Its frames have two or three spatial axes. ``behind`` is omitted if depth is not padded.
    """
    *leading_shape, height, width = measurement.image_shape
    placeholder = np.broadcast_to(np.float32(0), measurement.padded_shape)
    padded_shape = measurement.from_operator_layout(placeholder).shape
    padded_height, padded_width = padded_shape[-2:]
    shapes = {
        "below": (*leading_shape, padded_height - height, padded_width),
        "beside": (*leading_shape, height, padded_width - width),
    }
    if len(padded_shape) >= 3 and (slice_count := padded_shape[-3] - leading_shape[-1]):
        shapes["behind"] = (*leading_shape[:-1], slice_count, padded_height, padded_width)
    return shapes


@dataclass(frozen=True, eq=False)
class PaddedImage:
    """An image, and the padding that was solved beyond its crop, which the residual needs.

    The field names are keys of ``.ucs`` files and OME-Zarr stores.

    Parameters
    ----------
    image
        ``(..., H, W)``, or ``(..., D, H, W)`` for a volume.
    below
        The padding rows: ``(..., padded H − H, padded W)``.
    beside
        The padding columns: ``(..., H, padded W − W)``.
    behind
        The padding slices of a volume: ``(..., padded D − D, padded H, padded W)``.
    """

    image: Array
    below: Array
    beside: Array
    behind: Array | None = None

    def __getitem__(self, index: Index) -> np.ndarray:
        """Return frame ``index`` with its padding."""
        upper_rows = [load_array(self.image[index]), load_array(self.beside[index])]
        frame = np.block([upper_rows, [load_array(self.below[index])]])
        if self.behind is None:
            return frame
        return np.concatenate([frame, load_array(self.behind[index])], axis=-3)

    def __setitem__(self, index: Index, frame: np.ndarray) -> None:
        """Split the padded ``frame`` into the image and the strips at ``index``."""
        height, width = self.image.shape[-2:]
        if self.behind is not None:
            frame, self.behind[index] = np.split(frame, [self.image.shape[-3]], axis=-3)
        self.image[index] = frame[..., :height, :width]
        for strip, padding in (
            (self.below, frame[..., height:, :]),
            (self.beside, frame[..., :height, width:]),
        ):
            if padding.size:
                strip[index] = padding


@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction:
    """The result of a run: the image, its report and its recipe.

    Parameters
    ----------
    padded_image
        The image in the data's units, with the padding that was solved beyond it.
    measurement
        The measurement that was solved, with the results of calibration, such as coil maps.
    report
        The statistics, metrics and warnings of the run.
    recipe
        The method, its parameters, the hash of its weights and the version, as plain JSON.
    remeasure
        Computes the residual. It is injected because it needs torch.
    gates
        The guided deep decoder's gates by name, each ``(..., h, w)`` over the whole image.
        Files do not store them.
    """

    padded_image: PaddedImage
    measurement: Measurement
    report: Report
    recipe: dict[str, Any]
    remeasure: Callable[[Measurement, PaddedImage], np.ndarray]
    gates: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def image(self) -> Array:
        """The image in the data's units: stack axes and bands first, rows and columns last."""
        return self.padded_image.image

    @property
    def geometry(self) -> Geometry:
        """The position of the image in world coordinates."""
        return self.measurement.geometry

    @property
    def wavelengths(self) -> np.ndarray | None:
        """The wavelengths of the image's bands, in nm."""
        return self.measurement.band_wavelengths

    @property
    def data_range(self) -> float:
        """The reference's peak, or else the intensity scale."""
        return self.report.data_range

    @cached_property
    def display_range(self) -> DisplayRange:
        """The values that exports and layers show as black and as white."""
        return compute_display_range(self.image, self.measurement, self.report.get("peak"))

    def serialize_metadata(self) -> dict[str, str]:
        """Return the recipe and the report as JSON, for files that keep only text."""
        return {"recipe": json.dumps(self.recipe), "report": json.dumps(self.report)}

    @cached_property
    def residual(self) -> np.ndarray:
        """The measurement minus the re-measured result, arranged like the data."""
        return self.remeasure(self.measurement, self.padded_image)

    @property
    def error_map(self) -> np.ndarray:
        """The image minus the reference; of complex values, the difference of their magnitudes."""
        if self.measurement.reference is None:
            raise Error("An error map needs a reference, and this measurement has none.")
        image = load_magnitude(self.image)
        return np.asarray(image - load_magnitude(self.measurement.reference).astype(image.dtype))

    def __repr__(self) -> str:
        return f"<Reconstruction {format_shape(self.image.shape)}>\n{self.report}"
