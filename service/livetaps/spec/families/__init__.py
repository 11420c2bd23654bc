"""Each module here is found by `livetaps.spec`, and declares some ALGORITHMS and their own KEYS."""
