"""What `mxop run` is made of."""
