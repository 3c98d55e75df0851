"""From labelled inspection images to a calibrated, served ensemble of detectors."""
