"""A bundle behind HTTP, on Ray Serve."""
