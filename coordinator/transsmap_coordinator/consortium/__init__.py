"""A network model as a consortium builds, validates and reports it: from signed messages, and no rows."""
