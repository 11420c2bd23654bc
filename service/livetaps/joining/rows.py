"""The float64 rows in which sources' samples are journalled and handed to the joiner."""

# The columns. MORE is 1 if the next row is another source's part of the same sample.
SOURCE, MORE, TIME, INDEX, VALUES = range(5)

UNNUMBERED, FOLLOWS = -1.0, -2.0  # for an INDEX: there is none; and it came in one push with the one before
BOOT = 2.0**40  # added to a source's indices for each reboot, so that no two boots' are taken as neighbours
DRAIN, RESTART = -1.0, -2.0  # for a SOURCE: stop waiting for what is held; forget it and the grid
