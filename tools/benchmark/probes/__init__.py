"""What runs inside a measuring process, in tfppo's environment or in the peers'.

A probe takes a path to log to and JSON arguments, and returns its figures as a dict.
"""
