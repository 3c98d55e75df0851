"""From boxes to temperatures and severities: `raydet findings`."""
