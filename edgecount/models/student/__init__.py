"""A small convolutional network that counts fixed classes on a whole frame."""
