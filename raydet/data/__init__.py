"""Data sets in memory, their splits and their audit. `io` has their files, and `pixels` their images."""
