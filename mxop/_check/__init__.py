"""Compares mxop with stock MXNet on a program's own calls.

capture.py saves the calls as the program makes them. review.py then has two worker processes replay
each, one with mxop and one without, and the second judges the results.
"""
