"""The counts of people on which a rule turns, each defined once. Without an `id`, a person is a row."""

FEW_PEOPLE = 11
"""The smallest group of which anything is released or published: a site under a proof, or a cell without one."""

FEW_EVENTS = 3
"""The fewest events, and non-events, that such a cell needs."""

MANY_PEOPLE = 50
"""What hides one person without a proof: the least size of a release or a publication, and the least change in one."""

ROWS_FOR_FOLDS = 20
"""From this many rows, a target can judge its candidates by cross-validation."""
