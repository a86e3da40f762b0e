"""A run under injected faults, checked against a clean run. See docs/internals/benchmarks.md."""
