"""Running a method on a measurement: normalisation, batching, execution and output."""
