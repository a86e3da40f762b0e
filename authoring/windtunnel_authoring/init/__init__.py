"""`init`: write a first suite for the extensions in a folder."""
