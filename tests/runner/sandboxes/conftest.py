from tests.support.docker_engine import podman, store

__all__ = ["podman", "store"]
