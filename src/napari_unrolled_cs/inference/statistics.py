"""The totals of the finished frames of a run."""

from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Self

from napari_unrolled_cs.core.inference_hooks import Verdict
from napari_unrolled_cs.inference.residual_check import FrameResidual

_STORED_KEYS = {
    "frame_count": "frames",
    "residual_squared_norm": "misfit",
    "sample_squared_norm": "energy",
    "solver_statistics": "findings",
}
"""The key of each attribute in an unfinished store."""


@dataclass
class RunStatistics:
    """Sums over the finished frames. They are plain JSON, so that a store can resume from them."""

    frame_count: int = 0
    residual_squared_norm: float = 0.0
    sample_squared_norm: float = 0.0
    solver_statistics: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_checkpoint(cls, checkpoint: dict[str, Any]) -> Self:
        """Return the statistics in ``checkpoint``, as :meth:`to_checkpoint` wrote them."""
        return cls(**{name: checkpoint[key] for name, key in _STORED_KEYS.items()})

    def to_checkpoint(self) -> dict[str, Any]:
        """Return the statistics under their stored keys."""
        return {key: getattr(self, name) for name, key in _STORED_KEYS.items()}

    @property
    def relative_residual(self) -> float:
        """The norm of the residual over that of the samples."""
        if not self.sample_squared_norm:
            return 0.0
        return (self.residual_squared_norm / self.sample_squared_norm) ** 0.5

    def add_frame(self, residual: FrameResidual, weight: float, used_fallback: bool) -> None:
        """Count one finished frame.

        Parameters
        ----------
        residual
            In the units of the frame's solver.
        weight
            The square of its channel's scale over the run's.
        used_fallback
            Whether the fallback method solved it.
        """
        self.frame_count += 1
        self.residual_squared_norm += weight * residual.squared_norm
        self.sample_squared_norm += weight * residual.sample_squared_norm
        check = self.solver_statistics.setdefault(
            "residual_check", {"excess": 0.0, "failed_frames": 0, "fallback_frames": 0}
        )
        check["excess"] = max(check["excess"], residual.excess)
        check["failed_frames"] += residual.verdict is not Verdict.PASSED
        check["fallback_frames"] += used_fallback
        for name, count in residual.defect_counts.items():
            totals = self.solver_statistics.setdefault("defects", {})
            totals[name] = totals.get(name, 0) + count

    def merge_solver_statistics(self, statistics: dict[str, Any]) -> None:
        """Merge one solver's ``statistics``: booleans by conjunction, numbers by maximum."""
        self.solver_statistics = _merge_worst_case(self.solver_statistics, statistics)


def _merge_worst_case(old: Any, new: Any) -> Any:
    if old is None or new is None or isinstance(new, str):
        return old if new is None else new
    if isinstance(new, dict):
        return {name: _merge_worst_case(old.get(name), new.get(name)) for name in old | new}
    if isinstance(new, list):
        return [_merge_worst_case(*pair) for pair in zip_longest(old, new)]
    return (old and new) if isinstance(new, bool) else max(old, new)
