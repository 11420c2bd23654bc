"""Least squares: sample by sample in `recursive`, and over several memories at once in `memories`."""
