"""Measurements, results, errors and the registries of modalities and methods. No torch."""
