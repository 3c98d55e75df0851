"""One module per file format. A label reader returns a `Dataset`, a prediction reader `Predictions`."""
