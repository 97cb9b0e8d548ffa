"""The commands of `mxop`, one in each folder."""
