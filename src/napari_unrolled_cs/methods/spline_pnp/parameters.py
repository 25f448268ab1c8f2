"""The parameters of plug-and-play reconstruction."""

from napari_unrolled_cs.core.options import NameOrPath, declare_option
from napari_unrolled_cs.core.parameters import Parameters


class PnPParameters(Parameters):
    """The parameters of plug-and-play."""

    strength: float | None = declare_option(
        None,
        "The noise that the denoiser removes, as a fraction of the intensity scale. "
        "Larger is smoother. Follows the noise when absent.",
        shared=True,
        gt=0,
        le=1,
    )
    iterations: int = declare_option(
        100, "Maximum number of iterations, after 30 of warm-up.", shared=True, ge=1, le=100_000
    )
    tolerance: float = declare_option(
        5e-5,
        "Stop when the RMS change in an iteration is below this fraction of the intensity scale.",
        advanced=True,
        ge=0,
    )
    step: float = declare_option(
        1.0,
        "The step size times the squared operator norm. The guarantee needs less than 2.",
        alias="step_size",
        advanced=True,
        gt=0,
        le=4,
    )
    weights: NameOrPath | None = declare_option(
        None,
        "A built-in name, or the path of your own. Selected by the strength when absent.",
        shared=True,
        advanced=True,
        file=True,
    )
