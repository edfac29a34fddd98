"""The proven best subsets, by branch and bound."""
