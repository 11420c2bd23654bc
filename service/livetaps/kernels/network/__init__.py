"""Backpropagation.

Three kernels share one `layout`. For plain descent at every sample, `grouped` serves any network, and `swept`
is quicker for a small one with a single hidden layer. `swept` also serves such a network of any size that has
an optimiser. `batched` serves batches, and optimisers in other networks. In all of them z is the regressor in
standard units, a is a layer's sums, and δ is minus the gradient of the cost by a.
"""
