"""Stored results and recipes whose weights have changed since they were made."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import napari_unrolled_cs as ucs
from napari_unrolled_cs.weights import registry

WARNING_PATTERN = "built-in weights .* have changed"


def replace_weights_hash(result):
    return replace(result, recipe=result.recipe | {"weights_sha256": "0" * 64})


def test_recipe_runs_with_the_current_weights_and_reports_it(measurement, result):
    recipe = replace_weights_hash(result).recipe
    rerun = ucs.reconstruct(measurement, recipe=recipe)
    assert rerun.recipe == result.recipe
    assert "ufc-learned have changed" in rerun.report["notes"][-1]


def test_unchanged_or_explicit_weights_get_no_note(measurement, result):
    recipe = replace_weights_hash(result).recipe
    explicit = ucs.reconstruct(measurement, recipe=recipe, weights="ufc-learned")
    assert explicit.report["notes"] == result.report["notes"]
    assert ucs.reconstruct(measurement, recipe=result).report["notes"] == result.report["notes"]


@pytest.mark.parametrize("function", [ucs.iterates, ucs.uncertainty])
def test_diagnostics_run_with_the_current_weights_and_warn_once(result, function):
    with pytest.warns(UserWarning, match=WARNING_PATTERN) as records:
        values = function(replace_weights_hash(result))
    assert [record.filename for record in records if record.category is UserWarning] == [__file__]
    assert np.isfinite(values).all()


def test_attention_maps_run_with_the_current_weights_and_warn(cube_result):
    with pytest.warns(UserWarning, match=WARNING_PATTERN):
        ucs.attention_maps(replace_weights_hash(cube_result))


def test_batch_reports_the_changed_weights_of_its_recipe(measurement, result, tmp_path):
    path = ucs.write(tmp_path / "capture.ucs", measurement)
    table = ucs.reconstruct_folder([path], tmp_path / "out", recipe=replace_weights_hash(result))
    assert "ufc-learned have changed" in table.rows[0]["notes"]


def test_changed_weights_file_is_an_error_whose_advice_works(measurement, tmp_path):
    path = shutil.copy(registry.locate_weights("ufc-learned").path, tmp_path / "own.safetensors")
    result = ucs.reconstruct(measurement, weights=path)
    shutil.copy(registry.locate_weights("ufc-any").path, path)
    with pytest.raises(ucs.Error, match="reconstruct again with weights="):
        ucs.iterates(result)
    assert ucs.reconstruct(measurement, recipe=result, weights=path).report["weights"] == str(path)
