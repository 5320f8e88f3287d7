"""Better predictions at a small site, from other sites' coefficients and none of their rows."""
