"""From cameras to alerts: `raydet watch`."""
