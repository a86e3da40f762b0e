"""Decide which job starts next, and where. Nothing here touches Ray."""
