"""Label and prediction files: finding, reading and writing them. `formats` has a module for each format."""
