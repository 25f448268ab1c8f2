"""The contributions of MRI to layers and widgets."""

import numpy as np

from napari_unrolled_cs.core.arrays import get_central_index
from napari_unrolled_cs.core.interface_hooks import InterfaceHooks
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.modalities.mri.measurement import KSpace


def _load_coil_map_magnitudes(kspace: KSpace) -> dict[tuple[str, str], Array]:
    """Return the magnitudes of the coil maps, cropped to the image."""
    if kspace.coil_maps is None:
        return {}
    index = get_central_index(kspace.grid, kspace.frame_shape)
    return {("coil maps", "coil"): np.abs(kspace.stacked_coil_maps[index])}


INTERFACE_HOOKS = InterfaceHooks(
    load_calibration_maps=_load_coil_map_magnitudes,
    defining_options=("coil_axis", "parts_axis"),
    complex_data_prompt="These are complex values. If they are k-space, give the axis of coils, "
    "or 'none'.",
)
