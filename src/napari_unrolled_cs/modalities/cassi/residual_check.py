"""Distinguishing a wrong mask from narrow spectra and from noise.

The noise estimate of a snapshot absorbs model errors, so the ratio of the residual to it does not
separate these cases. Both tests here need no noise level.
"""

import torch
from torch import Tensor
from torch.nn import functional

from napari_unrolled_cs.core.inference_hooks import Verdict
from napari_unrolled_cs.modalities.cassi.forward_model import DispersionOperator
from napari_unrolled_cs.modalities.cassi.levels import (
    estimate_lower_bound,
    has_signed_mask,
    measure_dark_rms,
)
from napari_unrolled_cs.modalities.cassi.narrow_spectra import (
    MIN_RELATIVE_RESIDUAL,
    SMOOTH_SPECTRUM_COUNT,
    analyze_residuals,
)

MAX_RELATIVE_RESIDUAL = 0.075
"""Good images of real captures leave up to 0.066."""
MAX_UNRELATED_GAIN = 0.2
"""Unrelated masks give a pattern gain of 0, within its standard error."""
MIN_PATTERN_GAIN = 0.35
"""Real captures give 0.6 to 0.75, and about 0.45 with a mask that is not aligned."""
SUSPECT_GAIN = 0.5
MAX_GROSS_GAIN_BOUND = 0.8
"""With a large residual, an upper confidence bound below this value proves a wrong mask."""
CONFIDENCE_Z_SCORE = 4.0
PATTERN_WINDOW_SIZE = 7
MIN_PATTERN_ROW_COUNT = 24
"""Fewer rows do not give a reliable standard error."""
MAX_DARK_FRACTION = 0.3
"""Dispersion darkens both ends of a snapshot. If its darkest blocks exceed this fraction of its
RMS, it may be mostly stray light, which has no mask pattern either."""
MAX_VIDEO_DARK_FRACTION = 0.8


def judge_snapshots(
    operator: DispersionOperator, x: Tensor, y: Tensor, noise_std: float, verdicts: list[Verdict]
) -> list[Verdict]:
    """Return the verdict on each item of a batch.

    Parameters
    ----------
    operator
        The forward model of the batch.
    x
        The cubes, ``(n, bands, H, W)``.
    y
        The snapshots, ``(n, H, detector width)``.
    noise_std
        Standard deviation of the noise in ``y``.
    verdicts
        From the comparison of each residual with that noise.
    """
    residual = y - operator.forward(x)
    data_rms = y.square().mean(dim=(1, 2)).sqrt()
    relative_residuals = (residual.square().mean(dim=(1, 2)).sqrt() / data_rms).tolist()
    has_lines = [False] * len(y)
    has_spectra = operator.step and operator.band_count > SMOOTH_SPECTRUM_COUNT
    if has_spectra and any(value >= MIN_RELATIVE_RESIDUAL for value in relative_residuals):
        statistics = analyze_residuals(y, operator, x, residual)
        has_lines = [item.indicates_narrow_spectra for item in statistics]
    if any(has_lines) and (bound := estimate_lower_bound(y, operator, noise_std)) is not None:
        has_lines = (torch.tensor(has_lines) & (bound.flatten().cpu() == 0)).tolist()
    gains, errors = estimate_pattern_gain(y, operator)
    margins = CONFIDENCE_Z_SCORE * errors
    gain_intervals = torch.stack([gains - margins, gains, gains + margins], dim=1).tolist()

    def judge_item(index: int) -> Verdict:
        min_gain, gain, max_gain = gain_intervals[index]
        has_misfit = relative_residuals[index] > MAX_RELATIVE_RESIDUAL
        gain_bound = MAX_GROSS_GAIN_BOUND if has_misfit else MIN_PATTERN_GAIN
        if gain < MAX_UNRELATED_GAIN and max_gain < gain_bound:
            dark_fraction = float(measure_dark_rms(y[index, None]) / data_rms[index])
            if operator.step:
                is_gross = has_misfit and dark_fraction < MAX_DARK_FRACTION
            else:  # a video fits any mask with a small residual
                is_gross = dark_fraction < MAX_VIDEO_DARK_FRACTION
            return Verdict.GROSS if is_gross else Verdict.UNEXPLAINED
        if has_lines[index]:
            return Verdict.FAILED
        if not has_misfit:
            return Verdict.PASSED
        if verdicts[index] is Verdict.PASSED:
            return Verdict.UNEXPLAINED if gain < SUSPECT_GAIN and max_gain < 1 else Verdict.PASSED
        if min_gain > MIN_PATTERN_GAIN:
            # The fallback fits any data, so it needs a confirmed mask. It is worse on video.
            return Verdict.FAILED if operator.step else Verdict.UNEXPLAINED
        is_gross = verdicts[index] is Verdict.GROSS and max_gain < 1
        return Verdict.GROSS if is_gross else Verdict.UNEXPLAINED

    return [judge_item(index) for index in range(len(y))]


def estimate_pattern_gain(y: Tensor, operator: DispersionOperator) -> tuple[Tensor, Tensor]:
    """Regress the fine detail of each snapshot on that of its mask's flat field.

    The scene and the noise are independent of the mask, so the coefficient is near 1 for the
    right mask, for any spectra and noise level, and near 0 for an unrelated mask.

    Parameters
    ----------
    y
        Snapshots, ``(n, H, detector width)``.
    operator
        Their forward model.

    Returns
    -------
    gain
        ``(n,)``: the coefficient, or NaN where it is undefined.
    standard_error
        ``(n,)``, from the variation between rows, which share no voxels.
    """
    if y.shape[1] < MIN_PATTERN_ROW_COUNT or has_signed_mask(operator):
        undefined = y.new_full((len(y),), torch.nan)
        return undefined, undefined
    local_mean = _apply_box_filter(y)
    flat_field = operator.flat_field
    local_flat_field = _apply_box_filter(flat_field)
    min_flat_field = 0.3 * local_flat_field.amax(dim=(1, 2), keepdim=True)
    brightness = local_mean / local_flat_field.clamp_min(min_flat_field)
    pattern = operator.apply_mask(brightness * (flat_field - local_flat_field))
    row_products = ((y - local_mean) * pattern).sum(dim=2)
    row_energies = pattern.square().sum(dim=2)
    energy = row_energies.sum(dim=1)
    gain = row_products.sum(dim=1) / energy
    standard_error = (row_products - gain[:, None] * row_energies).norm(dim=1) / energy
    # A few bright rows, as of point sources, underestimate the standard error.
    effective_row_count = (row_energies / energy[:, None]).square().sum(dim=1).reciprocal()
    return torch.where(
        effective_row_count > MIN_PATTERN_ROW_COUNT / 2, gain, torch.nan
    ), standard_error


def _apply_box_filter(image: Tensor) -> Tensor:
    size = PATTERN_WINDOW_SIZE
    padded = functional.pad(image[:, None], (size // 2,) * 4, mode="replicate")[:, 0]
    row_means = padded.unfold(1, size, 1).mean(dim=3)
    return row_means.mT.contiguous().unfold(1, size, 1).mean(dim=3).mT
