"""raydet beside its peers. docs/speed.md says how to run these."""
