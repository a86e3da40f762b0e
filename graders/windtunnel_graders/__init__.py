"""Grade an attempt: `checks` are decided by code and `judges` by a model. Start at `grade.py`."""
