"""Live sources and sinks: each bridge turns what one kind of system sends into pushes, and results back."""
