"""Training the compact DPU across masks, dispersion steps, noise and calibration errors."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from typing_extensions import override

from napari_unrolled_cs.methods.dpu.network import COMPONENT_COUNT, CompactDPU
from napari_unrolled_cs.modalities.cassi.operator import SnapshotOperator
from napari_unrolled_cs.modalities.cassi.prior import make_smooth_spectra
from napari_unrolled_cs.training.augmentation import draw_log_uniform
from napari_unrolled_cs.training.datasets.hyperspectral import (
    TO_STANDARD_BANDS,
    WAVELENGTHS,
    HyperspectralDataset,
    make_interpolation_matrix,
)
from napari_unrolled_cs.training.datasets.images import ImageDataset
from napari_unrolled_cs.training.datasets.video import draw_clip
from napari_unrolled_cs.training.task import Batch, SupervisedTask
from napari_unrolled_cs.weights.cards import TrainingDomain

OPEN_FRACTION_RANGE = (0.3, 0.6)
MAX_NOISE_STD = 0.02
"""As a fraction of the snapshot of a cube of ones through a fully open mask."""
SPECTRAL_CROP_SHAPE = (64, 128)
PCA_CROP_COUNT = 1000
Acquisition = tuple[Tensor, np.ndarray, float]
"""Cubes ``(batch, bands, H, W)``, masks ``(batch, 1 or bands, H, W)`` and a dispersion step."""


def draw_mask(shape: tuple[int, ...], rng: np.random.Generator, is_greyscale: bool) -> np.ndarray:
    """Return a random coded aperture in float32.

    Parameters
    ----------
    shape
        ``(..., H, W)``.
    rng
        The source of randomness.
    is_greyscale
        Whether it is magnified and blurred, as a real lens images it. Otherwise it is binary.
    """
    open_fraction = 0.5 if rng.random() < 0.6 else rng.uniform(*OPEN_FRACTION_RANGE)
    mask = (rng.random(shape) < open_fraction).astype(np.float32)
    if not is_greyscale:
        return mask
    cell_size = 2 if rng.random() < 0.4 else rng.uniform(1, 2.6)
    rows = ((np.arange(shape[-2]) + rng.random()) / cell_size).astype(int)
    columns = ((np.arange(shape[-1]) + rng.random()) / cell_size).astype(int)
    mask = mask[..., rows[:, None], columns]
    mask = ndimage.gaussian_filter(mask, rng.uniform(0.35, 0.85), axes=(-2, -1))
    mask = np.clip(0.5 + (mask - 0.5) * rng.uniform(0.9, 1.7), 0, 1)
    leakage = 0.15 * rng.random() ** 2
    return np.float32(rng.uniform(0.85, 1)) * (leakage + (1 - leakage) * mask)


def resample_bands(cubes: np.ndarray, matrix: np.ndarray, device: torch.device) -> Tensor:
    """Apply ``matrix`` to the bands of ``cubes``, ``(batch, bands, H, W)``, on ``device``."""
    x = torch.from_numpy(cubes).to(device)
    return (torch.from_numpy(matrix).to(device) @ x.flatten(2)).unflatten(2, x.shape[2:])


class SnapshotTask(SupervisedTask):
    """Each batch has one dispersion step. Each item has its own mask, noise and calibration errors.

    Parameters
    ----------
    device, stages, width
        The training device, and the architecture.
    prior
        The network's basis spectra, ``(bands, components)``, and their variances.
    domain
        The instruments that the subclass draws. The architecture and the noise range are added.
    """

    loss_eps = 5e-5

    def __init__(
        self,
        device: torch.device,
        stages: int,
        width: int,
        prior: tuple[Tensor, Tensor],
        domain: TrainingDomain,
    ) -> None:
        spectra, variances = prior
        architecture = {"stages": stages, "width": width, "bands": len(spectra)}
        network = CompactDPU(**architecture)
        network.spectra.copy_(spectra)
        network.power.copy_(variances)
        fields = {
            "architecture": architecture,
            "noise": (0.0, MAX_NOISE_STD),
            "openness": OPEN_FRACTION_RANGE,
        }
        super().__init__(network, domain.model_copy(update=fields), device)

    @abstractmethod
    def draw_acquisition(self, rng: np.random.Generator) -> Acquisition:
        """Return the ground truth and the instrument of a training batch."""

    @abstractmethod
    def list_validation_cases(self) -> list[Acquisition]:
        """Return the same acquisitions at every call."""

    @override
    def draw_batch(self, rng: np.random.Generator) -> Batch:
        x, masks, step = self.draw_acquisition(rng)
        count = len(x)
        operator = self._build_operator(x, masks, step)
        noiseless_y = operator.forward(x)
        conditions = rng.choice(["exact", "noisy", "realistic"], count, p=[0.6, 0.17, 0.23])
        is_realistic = conditions == "realistic"

        def draw_levels(is_selected: np.ndarray, low: float, high: float) -> Tensor:
            levels = is_selected * draw_log_uniform((low, high), count, rng)
            return self.to_tensor(levels)[:, None, None]

        y = noiseless_y
        if is_realistic.any():
            # Calibration is never exact: the mask is shifted and blurred, and there is stray light.
            actual_masks = masks.copy()
            for index in np.flatnonzero(is_realistic):
                actual_masks[index] = _perturb_mask(masks[index], rng)
            y = self._build_operator(x, actual_masks, step).forward(x)
            y = y + draw_levels(is_realistic, 2e-4, 4e-3) * (1 + 0.2 * torch.randn_like(y[:, :1]))
        noise_std = draw_levels(conditions == "noisy", 1e-3, MAX_NOISE_STD)
        noise_std = noise_std + draw_levels(is_realistic, 3e-4, 3e-3)
        noise_std = noise_std + draw_levels(is_realistic, 2e-3, 0.025) * noiseless_y.abs().sqrt()
        y = y + noise_std * torch.randn_like(y)
        weights = noiseless_y.abs() + 1e-6
        variance = (weights * (y - noiseless_y).square()).sum((1, 2)) / weights.sum((1, 2))
        # The noise estimator is imprecise, and texture biases it upwards.
        bias = self.to_tensor(0.006 * rng.random(count) ** 3)
        estimated_std = variance.sqrt() * self.to_tensor(rng.lognormal(-0.1, 0.25, count))
        return Batch(x, y, operator, torch.hypot(estimated_std, bias))

    @override
    def iterate_validation_batches(self) -> Iterator[Batch]:
        for x, masks, step in self.list_validation_cases():
            operator = self._build_operator(x, masks, step)
            yield Batch(x, operator.forward(x), operator)

    def _build_operator(self, x: Tensor, masks: np.ndarray, step: float) -> SnapshotOperator:
        return SnapshotOperator(self.to_tensor(masks / x.shape[1]).expand_as(x), step)


class SpectralTask(SnapshotTask):
    """CASSI: mostly the standard 28 bands at a step of 2, and otherwise any visible range."""

    def __init__(
        self, dataset: HyperspectralDataset, device: torch.device, stages: int, width: int
    ) -> None:
        self._dataset = dataset
        crops = dataset.draw_crops(PCA_CROP_COUNT, (32, 32), np.random.default_rng(0))
        spectra = np.moveaxis(crops[..., ::4, ::4], 1, 3).reshape(-1, len(WAVELENGTHS))
        spectra = spectra @ TO_STANDARD_BANDS.T
        eigenvalues, eigenvectors = np.linalg.eigh(spectra.T.astype(np.float64) @ spectra)
        basis = eigenvectors[:, ::-1][:, :COMPONENT_COUNT] * np.sign(eigenvectors[0, -1])
        variances = (eigenvalues[::-1][:COMPONENT_COUNT] / eigenvalues[-1]) ** 0.7
        domain = TrainingDomain(
            network="dpu-compact",
            operator="cassi",
            bands=(12, 40),
            spread=(20, 80),
            wavelengths=(WAVELENGTHS[0], WAVELENGTHS[-1]),
        )
        super().__init__(
            device, stages, width, (torch.tensor(basis), torch.tensor(variances)), domain
        )

    @override
    def draw_acquisition(self, rng: np.random.Generator) -> Acquisition:
        matrix = TO_STANDARD_BANDS
        step = 2.0
        if rng.random() < 0.2:
            band_count = int(rng.choice([12, 16, 24, 31, 31, 40]))
            wavelengths = np.linspace(400, 700, band_count)
            if rng.random() >= 0.5:
                wavelengths = np.linspace(rng.uniform(400, 470), rng.uniform(620, 700), band_count)
            matrix = make_interpolation_matrix(WAVELENGTHS, wavelengths)
            steps = [step for step in (1, 1, 1.5, 2, 3) if 20 <= step * (band_count - 1) <= 80]
            step = float(rng.choice(steps))
        crops = self._dataset.draw_crops(3, SPECTRAL_CROP_SHAPE, rng)
        masks = [draw_mask((1, *SPECTRAL_CROP_SHAPE), rng, rng.random() < 0.62) for _ in crops]
        return resample_bands(crops, matrix, self.device), np.stack(masks), step

    @override
    def list_validation_cases(self) -> list[Acquisition]:
        rng = np.random.default_rng(0)
        cases: list[Acquisition] = []
        for cube in self._dataset.validation_cubes:
            x = resample_bands(cube[None], TO_STANDARD_BANDS, self.device)
            for is_greyscale in (True, False):
                cases.append((x, draw_mask((1, 1, *x.shape[2:]), rng, is_greyscale), 2))
        return cases


class VideoTask(SnapshotTask):
    """Video snapshots: one mask for each frame, and no dispersion."""

    def __init__(
        self, dataset: ImageDataset, device: torch.device, stages: int, width: int
    ) -> None:
        self._dataset = dataset
        prior = make_smooth_spectra(32, COMPONENT_COUNT, video=True)
        domain = TrainingDomain(network="dpu-compact", operator="video", bands=(8, 20))
        super().__init__(device, stages, width, prior, domain)

    @override
    def draw_acquisition(self, rng: np.random.Generator) -> Acquisition:
        frame_count = int(rng.choice([8, 10, 14, 20], p=[0.65, 0.15, 0.13, 0.07]))
        return self._draw_clips(self._dataset, frame_count, rng)

    @override
    def list_validation_cases(self) -> list[Acquisition]:
        rng = np.random.default_rng(0)
        dataset = self._dataset.get_validation_split()
        return [self._draw_clips(dataset, frame_count, rng) for frame_count in (8, 8, 8, 14)]

    def _draw_clips(
        self, dataset: ImageDataset, frame_count: int, rng: np.random.Generator
    ) -> Acquisition:
        clips = np.stack([draw_clip(dataset, frame_count, 64, rng) for _ in range(6)])
        masks = np.stack([draw_mask(clip.shape, rng, rng.random() < 0.25) for clip in clips])
        return self.to_tensor(clips), masks, 0


def _perturb_mask(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    for axis in (-1, -2):
        before, after = rng.uniform(0, rng.choice([0.1, 0.35]), 2)
        mask = ndimage.correlate1d(mask, [before, 1 - before - after, after], axis)
    return mask
