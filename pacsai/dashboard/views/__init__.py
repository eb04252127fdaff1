"""One blueprint for each part of the dashboard."""
