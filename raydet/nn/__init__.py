"""The papers' layers and losses, one per module. None needs MMRotate or Ultralytics."""
