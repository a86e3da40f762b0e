"""The api protocols. Each module reads and writes one, as `api.Wire` describes."""
