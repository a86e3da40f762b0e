"""Keep what an agent leaves around a test runner, or a broken environment, from deciding a grade."""
