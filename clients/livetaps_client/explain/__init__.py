"""The theory's results on a recording, put into words and pictures."""
