"""What a file states about how its image was acquired, apart from the geometry."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Channel:
    """The metadata of one channel or band. A value that the file does not state is None."""

    name: str | None = None
    wavelength: float | None = None
    """The emission wavelength, or the centre of a band, in nm."""
    excitation_wavelength: float | None = None
    """In nm."""
    numerical_aperture: float | None = None
    refractive_index: float | None = None
    """That of the immersion medium."""
    microscope: str | None = None
    """``widefield``, ``confocal``, ``spinning-disk``, ``light-sheet``, or the file's own term."""
    bandwidth: float | None = None
    """The full width at half maximum of a band, in nm."""
    is_valid: bool = True
    """False for a band that the file lists as bad."""


@dataclass(frozen=True)
class Georeference:
    """The position of a pixel grid on a map."""

    shape: Sequence[int]
    """The height and width of the grid."""
    crs: str | None = None
    """The coordinate reference system, as WKT."""
    transform: Sequence[float] | None = None
    """The affine coefficients a to f, from column and row at the corner to the map's x and y."""
    control_points: Sequence[Sequence[float]] = ()
    """Ground control points, each as ``[row, column, x, y, z]``."""
    rpcs: Mapping[str, Any] | None = None
    """Rational polynomial coefficients, with the keys of ``rasterio.rpc.RPC``."""


@dataclass(frozen=True)
class Acquisition:
    """The metadata that pass from an input file to the files of its result."""

    channels: tuple[Channel, ...] = ()
    """One for each index of the channel axis, or one in all if there is no such axis."""
    nodata: float | None = None
    """The value that marks missing pixels in the file. In memory they are NaN."""
    georeference: Georeference | None = None
    """That of the data's pixel grid; for a pair, that of the guide's."""

    def __post_init__(self) -> None:
        has_metadata = any(channel != Channel() for channel in self.channels)
        object.__setattr__(self, "channels", tuple(self.channels) if has_metadata else ())

    def get_channels(self, channel_count: int) -> tuple[Channel, ...]:
        """Return ``channel_count`` channels, which are blank unless that many are described."""
        is_match = len(self.channels) == channel_count
        return self.channels if is_match else (Channel(),) * channel_count

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as values that JSON can serialise."""
        return asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Invert :meth:`to_dict` on ``values``."""
        channels = tuple(Channel(**channel) for channel in values["channels"])
        georeference = values.get("georeference")
        return cls(channels, values["nodata"], georeference and Georeference(**georeference))
