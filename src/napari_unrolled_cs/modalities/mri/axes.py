"""The axes of k-space."""

from collections.abc import Mapping
from typing import ClassVar

from typing_extensions import override

from napari_unrolled_cs.core.axis_convention import Arguments, AxisConvention


class MRIAxisConvention(AxisConvention):
    """``(..., coils, rows, columns, complex parts)``, with partitions before a volume's rows."""

    optional_letters = "cp"
    aligned_arguments: ClassVar[Mapping[str, str]] = {
        "mask": "p",
        "coil_maps": "p",
        "calibration": "",
        "reference": "cp",
    }
    axis_arguments: ClassVar[Mapping[str, str | None]] = {"coil_axis": "none", "parts_axis": None}

    @override
    def get_frame_letters(self, arguments: Arguments) -> str:
        return "czyxp" if arguments.get("ndim") == 3 else "cyxp"

    @override
    def set_axis_arguments(self, arguments: Arguments, letters: list[str]) -> None:
        arguments["coil_axis"] = letters.index("c") if "c" in letters else "none"
        if "p" in letters:
            arguments["parts_axis"] = -1

    @override
    def select_significant_axes(self, arguments: Arguments) -> list[int]:
        data = arguments["data"]
        has_axis_index = any(isinstance(arguments.get(name), int) for name in self.axis_arguments)
        if has_axis_index and data.dtype.kind != "c":
            # coil_axis does not count the axis of complex parts, so it cannot be renumbered.
            return list(range(len(data.shape)))
        return super().select_significant_axes(arguments)

    @override
    def mark_matlab_layout(self, arguments: Arguments) -> None:
        arguments["has_matlab_layout"] = True
