"""Extensions in a sandbox: their paths, their secrets and their MCP servers."""
