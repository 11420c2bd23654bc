"""Many filters with one spec, fed together.

A bank has a record of `progress` for each member, and a row in each of the arrays from `held` to `good`.
A member's `line` is its history alone, and its weights are padded to the alignment. Every member has the same
`count`, `frozen` and `cursor`. In x, d, y and e the members lie side by side within each sample.
"""
