"""Images: decoding, resizing, tiling, augmenting, comparing and generating them."""
