"""The interface of a decoder that is being fitted to one frame."""

from abc import ABC, abstractmethod

from torch import Tensor

from napari_unrolled_cs.methods.deep_decoder.gates import GateMaps


class DecoderFit(ABC):
    """A decoder with its optimiser and its loss."""

    @abstractmethod
    def take_step(self, progress: float) -> bool:
        """Take an optimiser step, and return whether to continue.

        Parameters
        ----------
        progress
            The fraction of the steps, or of the time limit, that is used up.
        """

    def select_checkpoint(self) -> None:  # noqa: B027
        """Select the weights for the final image, once the steps are over. The default is the last."""

    @abstractmethod
    def compute_image(self, shift_count: int = 1, gate_maps: GateMaps | None = None) -> Tensor:
        """Return the current image, ``(1, bands, H, W)``.

        Parameters
        ----------
        shift_count
            A decoder that was fitted on crops averages its output over this many offsets of its
            strides.
        gate_maps
            Receives the maps of the gates, at the first offset.
        """
