"""The reading steps that are specific to coded snapshots."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, cast

import numpy as np
from typing_extensions import override

from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.detection import DetectionInput
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.read_hooks import ReadHooks, Reduction
from napari_unrolled_cs.io.variables import guess_band_axis
from napari_unrolled_cs.modalities.cassi.detection import DATA_NAMES
from napari_unrolled_cs.modalities.cassi.measurement import Snapshot

_SPECIFIC_DATA_NAMES = ("meas", *DATA_NAMES)
_SPECIFIC_MASK_NAMES = ("mask_3d_shift", "trnmask", "tstmask")


class SnapshotReadHooks(ReadHooks):
    """Requires a mask that dispersion explains, and masks invalid detector pixels."""

    usage_hint = "For a coded snapshot give mask= (--mask)."
    export_role = "step"
    frame_fields: ClassVar[Mapping[str, Reduction]] = {"measured": "all"}

    @override
    def has_firm_evidence(self, contents: DetectionInput) -> bool:
        data = contents.data
        mask = contents.find_variable("mask")
        if mask is None or mask.array.ndim not in (2, 3) or data.array.ndim < 2:
            return False
        if data.name in _SPECIFIC_DATA_NAMES or mask.name in _SPECIFIC_MASK_NAMES:
            return True
        if mask.array.shape == data.array.shape:
            return False
        mask_size = list(mask.array.shape)
        if len(mask_size) == 3:
            if data.has_specific_data_name:
                return True
            del mask_size[guess_band_axis(mask.array.shape)]
        data_sizes = (data.array.shape[-2:], data.array.shape[:2])
        if tuple(mask_size) in data_sizes:
            return False
        # Dispersion extends the mask's plane along exactly one axis.
        return any(np.subtract(size, mask_size).min() == 0 for size in data_sizes)

    @override
    def exclude_samples(
        self, measurement: Measurement, arguments: Arguments, invalid_mask: Array
    ) -> Measurement:
        previous_mask = arguments.get("measured", cast(Snapshot, measurement).measured)
        valid_mask = (
            ~invalid_mask if previous_mask is None else ~invalid_mask & (previous_mask != 0)
        )
        return replace(measurement, **arguments | {"measured": valid_mask})
