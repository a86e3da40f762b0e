"""Tables of results: read one from any tool, or export a run as one."""
