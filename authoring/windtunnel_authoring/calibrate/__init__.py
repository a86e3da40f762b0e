"""`calibrate`, `sheet` and `marks`: measure how far a suite's judge can be trusted."""
