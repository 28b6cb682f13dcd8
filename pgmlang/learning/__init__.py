"""Learns weights from examples, and scores predictions against them."""
