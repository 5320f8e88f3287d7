"""The paper's simulations: its designs, tables and figures."""
