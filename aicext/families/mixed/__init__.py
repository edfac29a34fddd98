"""Models with normal random effects: their likelihood on arrays, and what their adapters share."""
