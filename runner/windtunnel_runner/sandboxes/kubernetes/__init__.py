"""The `kubernetes` sandbox: one pod per trial."""
