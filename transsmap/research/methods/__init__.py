"""The methods that a study compares, and the trial that each is given."""
