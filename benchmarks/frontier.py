"""Quality against time for every method and the fastest peers, as rows and as the manual's plot."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import napari_unrolled_cs as ucs
from benchmarks import restoration
from benchmarks.mri import SIGPY_WEIGHTS, EightCoils, compute_psnr, load_grey_image
from benchmarks.snapshots import load_balloons
from benchmarks.timing import Row, measure_best_time
from napari_unrolled_cs.core.method import list_methods

PLOT = Path(__file__).parents[1] / "docs/images/quality-time.png"
Runs = dict[str, Callable[[], np.ndarray]]
Job = tuple[Runs, Callable[[np.ndarray], float]]


def list_runs(measurement: ucs.Measurement) -> Runs:
    unlabelled = measurement.replace_metadata(noise=None, reference=None)
    return {
        method.name: lambda name=method.name: ucs.reconstruct(unlabelled, name).image
        for method in list_methods(unlabelled)
    }


def build_cases(data_directory: Path) -> dict[str, Job]:
    boats = load_grey_image(data_directory / "test/set11/boats.tif")
    cube = load_balloons(data_directory)
    coils = EightCoils(data_directory)
    blocks = ucs.simulate(boats, matrix=data_directory / "operators/gaussian-33/phi_0_10_1089.mat")
    snapshot = ucs.simulate(cube, "cassi", mask=data_directory / "operators/cassi/mask.mat")
    observed = restoration.simulate_blur(boats)
    return {
        "Boats, Gaussian blocks at 10%": (list_runs(blocks), lambda x: compute_psnr(x, boats)),
        "Balloons, standard mask": (
            list_runs(snapshot),
            lambda x: np.mean([*map(compute_psnr, x, cube)]),
        ),
        "Brain, 8 coils": (
            list_runs(ucs.KSpace(coils.kspace, coil_axis=0))
            | {"SigPy": lambda: coils.reconstruct_sigpy(SIGPY_WEIGHTS[1])},
            coils.compute_score,
        ),
        "Boats, blurred": (
            list_runs(ucs.Degraded(observed, restoration.PSF))
            | {"Wiener": lambda: restoration.apply_wiener_filter(observed, 0.01)},
            lambda x: compute_psnr(x, boats[6:-6, 6:-6]),
        ),
    }


def run_benchmark(data_directory: Path) -> Iterator[Row]:
    from matplotlib.figure import Figure

    figure = Figure((9, 6.4), dpi=100, layout="constrained")
    for axes, (title, (runs, score)) in zip(
        figure.subplots(2, 2).flat, build_cases(data_directory).items(), strict=True
    ):
        for index, (name, run) in enumerate(runs.items()):
            score_value = score(run())
            seconds = measure_best_time(run, 2)
            yield Row(f"{title}: {name}, dB", score_value)
            yield Row("… s", seconds)
            marker = "s" if name[0].isupper() else "o" if index else "*"
            axes.plot(
                seconds,
                score_value,
                marker,
                markersize=7 if index else 14,
                label=name,
                color=_get_colour(name),
            )
        axes.set(title=title, xscale="log", xlabel="Seconds", ylabel="PSNR, dB")
        axes.margins(0.1)
        axes.grid(alpha=0.25)
        axes.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(PLOT)


def _get_colour(name: str) -> str:
    method_names = ["ufc-net", "neumann", "dpu", "spline-pnp", "gap-tv", "twist", "fpc", "linear"]
    method_names += ["adaptive-basis", "unrolled-rl", "richardson-lucy"]
    return f"C{method_names.index(name)}" if name in method_names else "black"
