"""The `local` and `process` sandboxes, which run on the worker's own machine."""
