"""MMRotate's detectors: their declarations, and the adapter that runs them."""
