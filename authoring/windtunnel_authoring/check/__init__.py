"""`check`: test a suite's criteria on samples whose grades are known."""
