"""The forward proxy that is a sandbox's only network."""
