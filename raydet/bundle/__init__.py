"""The stored format: a folder that holds a whole ensemble, and no code."""
