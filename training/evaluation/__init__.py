"""Measures a bundle through the code that serves it."""
