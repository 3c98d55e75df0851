"""One module per file format. A label reader fills a `Reading`; a prediction reader returns `Predictions`."""
