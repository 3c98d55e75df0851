"""Sweeps without Ray: what to try, the record of what was tried, and the tables and plots."""
