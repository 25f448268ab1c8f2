"""The axes of block measurements."""

from typing_extensions import override

from napari_unrolled_cs.core.axis_convention import (
    Arguments,
    AxisConvention,
    list_nonsingleton_axes,
)
from napari_unrolled_cs.core.lazy import as_sliceable


class BlockCSAxisConvention(AxisConvention):
    """``(..., channels, block rows, block columns, readings)``. Only the readings are required."""

    required_letters = "m"
    optional_letters = "cyx"
    squeezed_arguments = ()
    trimmed_arguments = ("reference", "matrix")

    @override
    def set_axis_arguments(self, arguments: Arguments, letters: list[str]) -> None:
        super().set_axis_arguments(arguments, letters)
        stack_letters = set(letters) - set("cm")
        if stack_letters and stack_letters <= set("tz") and len(letters) > 2:
            # These are a single-pixel camera's frames, so each is a grid of one block.
            for name in ("data", "dark", "flat", "hot_pixels"):
                if len(getattr(arguments.get(name), "shape", ())) > 1:
                    arguments[name] = as_sliceable(arguments[name])[..., None, None, :]

    @override
    def select_significant_axes(self, arguments: Arguments) -> list[int]:
        # A single row or column of blocks keeps its axis, and so does a single reading.
        shape = arguments["data"].shape
        axes = list_nonsingleton_axes(shape)
        has_one_reading = getattr(arguments.get("matrix"), "shape", (2,))[0] == 1
        stop = len(shape) if has_one_reading else axes[-1] + 1
        is_block_list = arguments.get("shape") is not None and len(axes) == 2
        if is_block_list or arguments.get("channel_axis") is not None:
            return axes if len(axes) == 2 else list(range(axes[0] if len(axes) > 3 else 0, stop))
        return [axis for axis in range(stop) if axis in axes or axis >= stop - 3]
