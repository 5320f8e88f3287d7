"""The coordinator's web service: it fits, stores models and predicts."""
