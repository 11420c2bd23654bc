"""Regressors with more terms than x's taps, which are written into `work` for another rule to learn."""
