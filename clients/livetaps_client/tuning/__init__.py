"""A search for the spec that suits a recording.

`excerpt` holds the samples, `space` makes specs from points, `search` chooses the points, and `trials`
scores them on a `bench`.
"""
