"""Convert eval files and trigger sets that were written for other tools."""
