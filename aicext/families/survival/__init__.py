"""Times to an event, some of them censored: Cox's partial likelihood, and accelerated failure times."""
