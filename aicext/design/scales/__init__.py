"""A transformed response, brought back to the scale of the data."""
