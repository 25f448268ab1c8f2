import subprocess
import sys

import imageio.v3
import numpy as np
import pytest
import tifffile
from helpers import run_python

import napari_unrolled_cs as ucs
from napari_unrolled_cs.cli.main import main
from napari_unrolled_cs.core.method import METHODS
from napari_unrolled_cs.core.modality import get_read_options_type


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys, measurement):
    """Return a function that runs a command beside y.npy and phi.npy, and returns its output."""
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", measurement.data)
    np.save("phi.npy", measurement.matrix)

    def run_main(command, status=0):
        assert main(command.split()) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run_main


def test_values_and_a_matrix_give_a_tiff(run_command, result):
    assert "Data misfit" in run_command("reconstruct y.npy --matrix phi.npy --noise 0 -o out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), result.image)


def test_simulate_reconstruct_info_and_replay(run_command, camera_image):
    imageio.v3.imwrite("scene.png", (255 * camera_image).astype("u1"))
    run_command(
        "simulate scene.png --matrix hadamard --block-size 16 --ratio 0.25 --noise 2 -o m.ucs"
    )
    assert "PSNR" in run_command("reconstruct m.ucs --method fpc --iterations 5 -o r.ucs")
    description = run_command("info r.ucs")
    assert all(text in description for text in ("6×8 of 16²", "25.0%", "fpc", "PSNR"))
    run_command("reconstruct m.ucs --recipe r.ucs -o again.npy")
    np.testing.assert_array_equal(np.load("again.npy"), ucs.read_result("r.ucs").image)


def test_info_on_incomplete_data_weights_and_nothing(run_command):
    assert "--matrix" in run_command("info y.npy")
    assert "BSD-3-Clause" in run_command("info ufc-any")
    assert "ufc-learned" in run_command("info")
    assert "model_9stg.pkl" in run_command("info dpu-authors-9")


def test_patterns_match_the_python_function(run_command):
    run_command("patterns --ratio 0.01 --bits 4 -o p.npy")
    np.testing.assert_array_equal(np.load("p.npy"), ucs.export_patterns(ratio=0.01, bits=4))


def test_every_read_option_and_parameter_is_a_flag(capsys):
    with pytest.raises(SystemExit):
        main(["reconstruct", "--help"])
    text = capsys.readouterr().out
    for model in (get_read_options_type(), *(method.parameters for method in METHODS.values())):
        assert all(f"--{name.replace('_', '-')}" in text for name in model.model_fields)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("reconstruct y.npy -o r.tif", "--matrix"),
        ("reconstruct y.npy --matrix absent.npy -o r.tif", "absent.npy does not exist"),
        ("reconstruct y.npy --matrix phi.npy -o r.gif", "goes in"),
        ("reconstruct y.npy --matrix phi.npy -o phi.npy", "also an input"),
        ("reconstruct y.npy --matrix phi.npy --noise much -o r.tif", "valid number"),
        ("reconstruct y.npy --matrix phi.npy --iterations 3 -o r.tif", "not one of its parameters"),
        ("train ufc-any --data absent -o run", "not a directory"),
    ],
)
def test_an_error_is_one_line(run_command, command, message):
    (line,) = run_command(command, status=1).splitlines()
    assert message in line


def test_the_program_exits_without_a_traceback(tmp_path):
    command = [sys.executable, "-m", "napari_unrolled_cs", "info", str(tmp_path / "absent.ucs")]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr == f"unrolled-cs: {tmp_path / 'absent.ucs'} does not exist.\n"


def test_without_a_display_the_demo_writes_a_figure_and_overwrites_nothing(
    run_command, monkeypatch, tmp_path
):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    (tmp_path / "unrolled-cs-demo.png").write_text("mine")
    assert "PSNR" in run_command("demo")
    assert imageio.v3.imread("unrolled-cs-demo-2.png").shape == (1084, 1548, 3)
    assert (tmp_path / "unrolled-cs-demo.png").read_text() == "mine"


def test_the_core_loads_neither_qt_nor_napari_and_torch_only_to_run(measurement, tmp_path):
    path = ucs.write(tmp_path / "input.ucs", measurement)
    stdout = run_python(f"""
        import sys, napari_unrolled_cs as ucs
        list_loaded = lambda: [name for name in ("torch", "qtpy", "napari") if name in sys.modules]
        measurement = ucs.read(ucs.write({str(tmp_path / "m.ucs")!r}, ucs.read({str(path)!r})))
        print(list_loaded())
        ucs.reconstruct(measurement)
        print(list_loaded())
    """)
    assert stdout.splitlines() == ["[]", "['torch']"]
