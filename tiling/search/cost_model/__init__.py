"""The analytical cost model, which chooses default tilings and ranks the tuner's candidates.

It approximates the timing model from the same platform parameters. Times are in core cycles and
sizes in bytes. An operator's search space describes its work, and this package computes the cost.
"""
