"""The `docker` sandbox: one container per trial, through the command line of Docker or Podman."""
