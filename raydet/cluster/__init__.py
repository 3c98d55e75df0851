"""Ray: starting it, and placing members on it."""
