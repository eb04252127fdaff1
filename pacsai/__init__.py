"""A chest X-ray AI node for a PACS. Research software, not a medical device."""

__version__ = "0.1.0"
