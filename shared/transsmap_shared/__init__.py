"""What a source and a target both need. Knows neither."""
