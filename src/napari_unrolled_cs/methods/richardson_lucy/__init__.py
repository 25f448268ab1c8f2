"""Richardson-Lucy deconvolution (Richardson 1972; Lucy 1974)."""

from typing import Literal, cast

from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.method import Method
from napari_unrolled_cs.core.options import declare_option
from napari_unrolled_cs.core.parameters import Parameters
from napari_unrolled_cs.modalities.restoration.measurement import Degraded


class RichardsonLucyParameters(Parameters):
    """The parameters of Richardson-Lucy deconvolution."""

    iterations: int | None = declare_option(
        None, "Number of iterations. Follows the noise when absent.", shared=True, ge=1, le=10_000
    )
    update: Literal["accelerated", "classical"] = declare_option(
        "accelerated",
        "30 accelerated iterations equal about 110 classical ones.",
        advanced=True,
    )


def find_deconvolution_mismatch(measurement: Measurement) -> str | None:
    """Return why the degraded image ``measurement`` is no deconvolution problem, or None."""
    degraded = cast(Degraded, measurement)
    if degraded.psf is None:
        return "needs a psf"
    return None if degraded.factor == 1 else f"needs factor=1, got {degraded.factor}"


RICHARDSON_LUCY = Method(
    name="richardson-lucy",
    title="Richardson-Lucy",
    summary="Maximum-likelihood deconvolution under photon noise, with a stopping rule. "
    "Nothing in it is trained.",
    citation="W. Richardson, Bayesian-Based Iterative Method of Image Restoration, JOSA 1972; "
    "L. Lucy, An Iterative Technique for the Rectification of Observed Distributions, Astron. J. 1974",
    accepts=(Degraded,),
    solver=f"{__name__}.solver:RichardsonLucy",
    parameters=RichardsonLucyParameters,
    find_mismatch=find_deconvolution_mismatch,
    requires_psf=True,
    rank=47,
)
