"""A ranking as text, HTML and LaTeX."""
