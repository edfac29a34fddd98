"""The four likelihood models and their results."""
