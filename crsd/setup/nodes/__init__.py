"""The nodes as they are, and the means to look at them and change them."""
