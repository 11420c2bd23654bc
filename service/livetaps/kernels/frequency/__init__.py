"""Long filters, cut into partitions that are applied and learned in the frequency domain."""
