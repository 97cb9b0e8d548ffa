"""What `mxop doctor` is made of."""
