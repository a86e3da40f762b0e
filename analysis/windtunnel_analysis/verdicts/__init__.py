"""Decide between two arms: the verdict, its reasons, the next step, and whether to stop early."""
