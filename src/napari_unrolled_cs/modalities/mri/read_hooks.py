"""The reading steps that are specific to Cartesian MRI."""

import os
from pathlib import Path

import numpy as np
from typing_extensions import override

from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.detection import DetectionInput
from napari_unrolled_cs.core.lazy import load_array
from napari_unrolled_cs.core.read_hooks import ReadHooks
from napari_unrolled_cs.io import cfl
from napari_unrolled_cs.io.sources import as_path, resolve_array
from napari_unrolled_cs.modalities.mri.detection import KSPACE_NAMES


class MRIReadHooks(ReadHooks):
    """Requires a name of k-space, or complex data with coil maps or a mask."""

    usage_hint = "For k-space in real and imaginary parts give kind='mri' (--kind)."
    export_role = "ndim"

    @override
    def prepare_options(self, values: Arguments, arguments: Arguments) -> Arguments:
        """Load a mask and coil maps from BART files, by the meaning of their dimensions."""
        mask_path = _get_bart_path(values.get("mask"))
        maps_path = _get_bart_path(values.get("coil_maps"))
        values = values | (_load_bart_maps(maps_path, values.get("map_sets")) if maps_path else {})
        if not {"geometry", "ndim", "coil_axis"} <= arguments.keys():
            return values  # the source does not define its axes
        shape = list(arguments["data"].shape)
        if arguments["coil_axis"] is not None:
            del shape[arguments["coil_axis"]]
        layout = (tuple(shape), arguments["ndim"], arguments["geometry"])
        if mask_path:
            values["mask"] = cfl.align_pattern(mask_path, resolve_array(mask_path, "mask"), *layout)
        if maps_path:
            values["coil_maps"] = cfl.broadcast_maps(maps_path, values["coil_maps"], *layout)
        return values

    @override
    def has_firm_evidence(self, contents: DetectionInput) -> bool:
        data = contents.data
        if data.name in KSPACE_NAMES:
            return True
        has_forward_model = "coil_maps" in contents.roles or (
            "mask" in contents.roles and data.has_specific_data_name
        )
        return data.array.dtype.kind == "c" and data.role == "data" and has_forward_model


def _get_bart_path(source: object) -> Path | None:
    if isinstance(source, str | os.PathLike) and cfl.is_bart_file(as_path(source)):
        return as_path(source)
    return None


def _load_bart_maps(path: Path, max_set_count: int | None) -> Arguments:
    """Move the sets of maps to the first axis, without trailing zero sets."""
    maps = resolve_array(path, "coil_maps")
    if (set_axis := cfl.find_map_set_axis(path)) is None:
        return {"coil_maps": maps}
    sets = np.moveaxis(maps, set_axis, 0)[:max_set_count]
    while len(sets) > 1 and not load_array(sets[-1].any()):
        sets = sets[:-1]
    return {"coil_maps": sets if len(sets) > 1 else sets[0], "map_sets": len(sets)}
