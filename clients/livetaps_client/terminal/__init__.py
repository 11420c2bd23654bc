"""Showing streams in a terminal."""
