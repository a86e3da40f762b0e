"""What an extension consists of, and whether an agent used it."""
