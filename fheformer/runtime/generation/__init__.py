"""A decoder's turns: its stages in order, the ciphertexts kept between them, and its picks."""
