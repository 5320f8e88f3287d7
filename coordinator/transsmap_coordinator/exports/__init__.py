"""A model as a formula that another program runs: a query, a script or a workbook."""
