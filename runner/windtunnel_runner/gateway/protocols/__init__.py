"""The four model APIs. Each has a module that reads and writes it, as `base.ApiFormat` describes."""
