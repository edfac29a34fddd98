"""A user's own subclass of GenericLikelihoodModel."""
