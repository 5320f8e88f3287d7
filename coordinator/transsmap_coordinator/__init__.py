"""The coordinator, which runs beside the target's rows."""
