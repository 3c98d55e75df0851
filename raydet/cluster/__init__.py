"""Ray: starting or joining it, and what it offers."""
