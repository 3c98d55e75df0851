"""The main job, from a recipe and labelled images to a bundle."""
