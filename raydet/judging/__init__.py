"""Judging bundles by labels, and labels by bundles."""
