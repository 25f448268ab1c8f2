"""Learning our sensing matrix together with a network.

The rows start as random mixtures of the principal components of training blocks,
weighted towards the leading ones. The components alone suit a linear estimate best, but a
network can also unmix the finer ones, which gains 0.2 to 0.3 dB. Gradients do not find
that from the plain components. Each batch uses only the leading rows, which keeps them
ordered: any number of them is a good matrix.
"""

import numpy as np
import torch
from torch import Tensor, nn
from typing_extensions import override

from napari_unrolled_cs.modalities.block_cs.operator import BlockOperator
from napari_unrolled_cs.operators.priors import PRIOR_POWER, apply_covariance
from napari_unrolled_cs.training.datasets.images import ImageDataset
from napari_unrolled_cs.training.task import Export
from napari_unrolled_cs.training.tasks.block_cs import RATIO_RANGE, LearnedMatrixTask
from napari_unrolled_cs.weights.cards import TrainingDomain

BLOCK_SIZE = 32
PIXEL_COUNT = BLOCK_SIZE**2
ROW_COUNT = 512
PCA_BATCH_COUNT = 20
PCA_BATCH_SIZE = 5000
DECAY_EXPONENT = 1.75
"""The initial weight of the j-th component in a row is about ``j ** -DECAY_EXPONENT``."""
MATRIX_RATE_FACTOR = 0.1
"""The matrix's learning rate, as a fraction of the network's."""


class MatrixTask(LearnedMatrixTask):
    """Trains each row's coefficients of the principal components, without noise."""

    noise_probability = 0.0

    def __init__(
        self, dataset: ImageDataset, device: torch.device, stages: int, width: int
    ) -> None:
        super().__init__(dataset, device, stages, width)
        self._rows = nn.Linear(PIXEL_COUNT, ROW_COUNT, bias=False, device=device)
        coefficients = np.random.default_rng(0).standard_normal((PIXEL_COUNT, ROW_COUNT))
        coefficients *= np.arange(1, PIXEL_COUNT + 1)[:, None] ** -DECAY_EXPONENT
        coefficients[:, 0] = np.eye(PIXEL_COUNT)[0]  # the constant pattern comes first
        self._rows.weight.data = self.to_tensor(np.linalg.qr(coefficients)[0].T)
        components = self.to_tensor(_compute_principal_components(dataset))
        self._rows.register_buffer("components", components)

    @override
    def get_trainable_module(self) -> nn.Module:
        return nn.ModuleDict({"network": self.network, "rows": self._rows})

    @override
    def create_optimizers(self, learning_rate: float) -> list[torch.optim.Optimizer]:
        matrix_rate = MATRIX_RATE_FACTOR * learning_rate
        adam = torch.optim.Adam(self._rows.parameters(), matrix_rate, (0.9, 0.99), fused=True)
        return [*super().create_optimizers(learning_rate), adam]

    @override
    def get_operator(self, row_count: int) -> BlockOperator:
        # Gradients must reach the rows, and those of an eigendecomposition would be unstable.
        phi = self._compute_matrix(row_count)
        cross_covariance = apply_covariance(phi)
        covariance = cross_covariance @ phi.T
        gain = torch.linalg.solve(covariance, cross_covariance)
        posterior_variance = PRIOR_POWER - (gain * cross_covariance).sum(dim=0)
        identity = torch.eye(row_count, device=self.device)
        # Without noise, the rows in reverse order can replace the modes.
        return BlockOperator(
            phi,
            phi,
            identity.diagonal(),
            identity,
            identity.flip(1),
            covariance.diagonal().detach().flip(0),
            gain.flip(0),
            posterior_variance.detach().clamp_min(0).sqrt(),
        )

    @override
    def export_weights(self) -> dict[str, Export]:
        matrix = self._compute_matrix(ROW_COUNT).detach().cpu().half().numpy()
        domain = TrainingDomain(network="matrix", operator="block-cs", ratios=RATIO_RANGE)
        return {"": ({"matrix": matrix}, domain), "-network": super().export_weights()[""]}

    def _compute_matrix(self, row_count: int) -> Tensor:
        """Return the leading ``row_count`` rows, orthonormalised in their order."""
        coefficients = self._rows.weight[:row_count]
        lower = torch.linalg.cholesky(coefficients @ coefficients.T)
        coefficients = torch.linalg.solve_triangular(lower, coefficients, upper=False)
        patterns = coefficients @ self._rows.get_buffer("components")
        return patterns * patterns[0].sum().sign()


def _compute_principal_components(dataset: ImageDataset) -> np.ndarray:
    """Return the constant pattern, then the components of contrast-normalised blocks."""
    rng = np.random.default_rng(0)
    covariance = torch.zeros(PIXEL_COUNT, PIXEL_COUNT, dtype=torch.float64)
    for _ in range(PCA_BATCH_COUNT):
        blocks = torch.from_numpy(dataset.draw_crops(PCA_BATCH_SIZE, BLOCK_SIZE, rng)).flatten(1)
        blocks -= blocks.mean(dim=1, keepdim=True)
        blocks /= (blocks.var(dim=1, keepdim=True) + 0.05**2).sqrt()
        covariance += blocks.T @ blocks
    vectors = torch.linalg.eigh(covariance + covariance.trace() / PIXEL_COUNT)[1].T.flip(0)
    return np.asarray(vectors)
