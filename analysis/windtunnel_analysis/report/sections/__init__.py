"""What a report says, as sections that every format renders."""
