"""From the user's candidates to a Problem, and from a Problem to a Ranking."""
