"""The report: its model, its sections, and the formats that render them."""
