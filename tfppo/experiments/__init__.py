"""Grids and searches. Each makes jobs for `tfppo.jobs`, and results for `tfppo.report`."""
