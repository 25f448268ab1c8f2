"""Print every benchmark beside its minimum and its target."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks import (
    block_cs,
    deconvolution,
    denoisers,
    diagnostics,
    experiments,
    frontier,
    fusion,
    interfaces,
    microscopy,
    mri,
    restoration,
    robustness,
    scale,
    snapshots,
)

SECTIONS = {
    "quality-against-time": frontier.run_benchmark,
    "block-quality": block_cs.benchmark_quality,
    "block-gains": block_cs.benchmark_gains,
    "block-speed": block_cs.benchmark_speed,
    "snapshot-quality": snapshots.benchmark_quality,
    "snapshot-speed": snapshots.benchmark_speed,
    "mri-quality": mri.benchmark_quality,
    "mri-speed": mri.benchmark_speed,
    "denoisers": denoisers.run_benchmark,
    "fusion-quality": fusion.benchmark_quality,
    "fusion-units": fusion.benchmark_units,
    "fusion-speed": fusion.benchmark_speed,
    "restoration-quality": restoration.benchmark_quality,
    "restoration-speed": restoration.benchmark_speed,
    "robustness": robustness.run_benchmark,
    "deconvolution": deconvolution.run_benchmark,
    "microscopy": microscopy.benchmark_quality,
    "microscopy-speed": microscopy.benchmark_speed,
    "microscopy-memory": microscopy.benchmark_memory,
    "evidence": diagnostics.benchmark_uncertainty,
    "own-training": diagnostics.benchmark_fine_tuning,
    "own-training-alike": diagnostics.benchmark_interleaved_fine_tuning,
    "noise": experiments.benchmark_noise,
    "ufc-net-experiments": experiments.benchmark_ufc_net,
    "dpu-experiments": experiments.benchmark_dpu,
    "neumann-experiments": experiments.benchmark_neumann,
    "scale": scale.run_benchmark,
    "stacks": scale.benchmark_stacks,
    "cluster": scale.benchmark_cluster,
    "interfaces": interfaces.run_benchmark,
    "other-interfaces": interfaces.benchmark_other_modalities,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"Of {', '.join(SECTIONS)}. All when absent.")
    selected = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(selected) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(unknown)}")
    if "UNROLLED_CS_SHARED" not in os.environ:
        sys.exit("Set UNROLLED_CS_SHARED to the directory of the public data sets.")
    data_directory = Path(os.environ["UNROLLED_CS_SHARED"]) / "data"
    for name in selected:
        print(f"\n## {name}\n\n| | Measured | Minimum | Target | |\n|---|---|---|---|---|")
        for row in SECTIONS[name](data_directory):
            print(row, flush=True)


if __name__ == "__main__":
    main()
