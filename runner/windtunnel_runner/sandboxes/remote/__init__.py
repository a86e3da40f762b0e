"""What `docker` and `kubernetes` share: commands, file transfers and the gateway over exec streams."""
