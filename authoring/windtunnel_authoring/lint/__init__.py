"""`lint`: check what agents read, with no agent."""
