"""Backpropagation, sample by sample.

Two kernels give the same results from the same `layout`. `grouped` serves any network, and `swept` is quicker
for a small one with a single hidden layer. In both, z is the regressor in standard units, a is a layer's
sums, and δ is minus the gradient of the cost by a.
"""
