"""The reading steps that are specific to block compressed sensing."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from typing_extensions import override

from napari_unrolled_cs.core.axis_convention import Arguments
from napari_unrolled_cs.core.detection import DetectionInput
from napari_unrolled_cs.core.lazy import Array
from napari_unrolled_cs.core.measurement import Measurement
from napari_unrolled_cs.core.read_hooks import ReadHooks
from napari_unrolled_cs.core.read_options import ReadOptions
from napari_unrolled_cs.io.variables import get_role
from napari_unrolled_cs.modalities.block_cs.detection import (
    SPAS_DATA_NAME,
    SPECIFIC_MATRIX_NAMES,
    is_compressive,
)
from napari_unrolled_cs.modalities.block_cs.imputation import impute_readings
from napari_unrolled_cs.modalities.block_cs.measurement import BlockCS


class BlockCSReadHooks(ReadHooks):
    """Requires a plausible sensing matrix, and imputes invalid readings."""

    usage_hint = "For a block or single-pixel camera give matrix= (--matrix), a file or 'learned'."

    @override
    def has_firm_evidence(self, contents: DetectionInput) -> bool:
        data = contents.data
        matrix = contents.find_variable("matrix")
        if matrix is None or matrix.array.ndim < 2 or matrix.array.shape == data.array.shape:
            return False
        if matrix.name in SPECIFIC_MATRIX_NAMES:
            return data.has_specific_data_name or is_compressive(matrix.array)
        return data.role == "data" and is_compressive(matrix.array)

    @override
    def is_unambiguous(self, contents: DetectionInput) -> bool:
        matrix = contents.find_variable("matrix")
        return (
            matrix is not None
            and all(variable.role for variable in contents.variables.values())
            and contents.data.has_specific_data_name
            and matrix.name in SPECIFIC_MATRIX_NAMES
            and is_compressive(matrix.array)
            and self.has_firm_evidence(contents)
        )

    @override
    def find_data(self, arrays: Mapping[str, Array], options: ReadOptions) -> Array | None:
        # A sensing matrix is real, so a file's only array is the data if it is complex.
        if len(arrays) != 1:
            return None
        ((name, array),) = arrays.items()
        return array if get_role(name) == "matrix" and array.dtype.kind == "c" else None

    @override
    def get_implied_arguments(self, contents: DetectionInput) -> Arguments:
        return {"channel_axis": -1, "pairs": True} if contents.data.name == SPAS_DATA_NAME else {}

    @override
    def exclude_samples(
        self, measurement: Measurement, arguments: Arguments, invalid_mask: Array
    ) -> Measurement:
        data = impute_readings(cast(BlockCS, measurement), arguments["data"], invalid_mask)
        return replace(measurement, **arguments | {"data": data})
