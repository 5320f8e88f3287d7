"""The site agent, which runs beside a source's rows."""
