"""Labels, images, augmentation and generated scenes."""
