"""Fitting the out-of-distribution detector that `tasks.ood` applies."""
