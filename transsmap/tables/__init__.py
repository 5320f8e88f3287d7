"""The work behind `init`, `check` and `predict`."""
