"""`diff`: what got worse from one run to another, and what else changed."""
