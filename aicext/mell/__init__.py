"""Estimates of the bias of the maximised log likelihood."""
