"""Jitted code. It knows arrays and numbers only, allocates nothing, and runs without the GIL."""
