"""Formula text, read into terms without looking at any data."""
