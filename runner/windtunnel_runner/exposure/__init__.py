"""What the model was shown of each extension, and what it used."""
