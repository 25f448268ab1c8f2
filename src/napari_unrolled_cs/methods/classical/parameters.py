"""The parameters of the classical methods."""

from typing import Literal

from napari_unrolled_cs.core.options import declare_option
from napari_unrolled_cs.core.parameters import Parameters


class FPCParameters(Parameters):
    """The parameters of classical fixed-point continuation."""

    iterations: int = declare_option(60, "Number of iterations.", shared=True, ge=1, le=10_000)
    threshold: float | None = declare_option(
        None,
        "The last threshold, as a fraction of the intensity scale. Larger is smoother. "
        "Follows the noise when absent.",
        gt=0,
        le=1,
    )
    wavelet: Literal["sym4", "db2", "db4", "haar"] = declare_option(
        "sym4", "The wavelet.", advanced=True
    )


class TVParameters(Parameters):
    """The parameters of the total-variation methods."""

    iterations: int | None = declare_option(
        None,
        "Number of iterations. When absent 40, and on a snapshot 100 for GAP-TV and 200 for TwIST.",
        ge=1,
        le=10_000,
    )
    strength: float | None = declare_option(
        None,
        "The last weight of the total variation, as a fraction of the intensity scale. "
        "Larger is smoother. Follows the noise when absent.",
        gt=0,
        le=1,
    )
