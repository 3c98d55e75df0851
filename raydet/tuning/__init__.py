"""Sweeps: what they try, how their trials run, and their record."""
