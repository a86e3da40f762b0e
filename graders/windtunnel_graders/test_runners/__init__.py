"""Keep a `run` or `python` criterion fair: undo tampering with the test runner, and spot a broken sandbox."""
