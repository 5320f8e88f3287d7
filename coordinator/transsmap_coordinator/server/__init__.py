"""The coordinator's web service: it fits, stores models and predicts."""

from transsmap_coordinator.server.app import serve

__all__ = ["serve"]
