"""Reading a weights file of either format into NumPy arrays."""

import functools
from dataclasses import dataclass

import numpy as np

from napari_unrolled_cs.core.errors import Error
from napari_unrolled_cs.weights import cards, registry


@dataclass(frozen=True)
class Weights:
    """The content of a weights file."""

    file: registry.WeightsFile
    arrays: dict[str, np.ndarray]
    """By tensor name. They are cached, and must not be modified."""
    card: cards.ModelCard | None
    """None for a PyTorch checkpoint."""

    def require_card(self, network: str, operator: str, title: str) -> cards.ModelCard:
        """Return the model card, or raise an error if it is for another network or operator.

        Parameters
        ----------
        network, operator
            The expected values of those fields of the card.
        title
            The name of the method in the error message.
        """
        card = self.card
        if card is None or (card.network, card.operator) != (network, operator):
            content = f"hold {card.network} for {card.operator}" if card else "have another layout"
            raise Error(
                f"The weights {self.file.name} are not {title}'s for {operator}: they {content}."
            )
        return card


def load_weights(name: str) -> Weights:
    """Read a safetensors file or a PyTorch checkpoint, without running any of its code.

    Parameters
    ----------
    name
        A registry name or a path.
    """
    return _read_weights(registry.locate_weights(name))


@functools.lru_cache(maxsize=4)
def _read_weights(file: registry.WeightsFile) -> Weights:
    if file.path.suffix.lower() == registry.SUFFIX:
        return Weights(file, *cards.load_weights_file(file.path))

    from napari_unrolled_cs.weights.checkpoints import load_checkpoint

    return Weights(file, load_checkpoint(file.path), None)
