"""Linear models that hold factors with very many levels, fitted without their dummies.

A regression on dummies and other columns has the slopes and the residuals of a regression on those other
columns alone, once all are centred within the levels (Frisch and Waugh, 1933; Lovell, 1963). Its fitted
value for a row x of level g is ȳ + (x − x̄)'β, with the means of that level. With several factors, the
means become each column's fitted values in a regression on all the dummies.

`levels` holds each row's levels, `equations` solves that regression, and `within` does the centring.
`engine` scores subsets of the centred columns, `covariance` has their errors, `rowwise` is one fit as the
bias estimators need it, and `results` is one fit as the user gets it.
"""
