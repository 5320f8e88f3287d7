"""Would a network help? Each site of one table is the target in turn (the paper's section 5)."""
