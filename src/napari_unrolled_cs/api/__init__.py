"""What users ask for: read, simulate, reconstruct, write, train."""
