"""From a recipe and the data to the job of each member."""
