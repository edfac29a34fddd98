"""The compiled arithmetic of the linear search. Only this package imports numba, and only when it is used."""
