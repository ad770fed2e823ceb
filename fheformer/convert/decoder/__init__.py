"""What a decoder's conversion adds to an encoder's."""
