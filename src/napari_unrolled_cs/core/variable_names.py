"""The names that files use for the arrays of a measurement. Each name stands for a role."""

from napari_unrolled_cs.core.modality import MODALITIES

COMMON_VARIABLE_NAMES = {
    "data": ("y", "data", "measurements", "measurement", "meas", "readings", "snapshot"),
    "mask": ("mask", "masks", "mask_matrix"),
    "reference": ("reference", "truth", "gt", "orig", "label", "patch_save", "p1", "p2", "p3"),
    "image": (
        *("image", "img", "im", "img_expand", "data_slice", "cube", "hsi", "im_ori"),
        *("pred", "reconstruction", "trnorg", "tstorg"),
    ),
    "shape": ("shape", "image_shape", "image_size"),
    "channel_axis": ("channel_axis",),
    "noise": ("noise_std",),
    "wavelengths": ("wavelengths", "wavelengths_nm", "wavelength"),
    "data_shape": ("data_shape",),
}
"""The lower-case names of each role that belong to no single modality."""


def get_variable_names() -> dict[str, tuple[str, ...]]:
    """Return the lower-case names of each role: the common ones, then those of each modality."""
    names_by_role: dict[str, tuple[str, ...]] = dict(COMMON_VARIABLE_NAMES)
    for modality in MODALITIES.values():
        for role, names in modality.variable_names.items():
            names_by_role[role] = names_by_role.get(role, ()) + names
    return names_by_role
