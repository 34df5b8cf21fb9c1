"""The semiparametric mixture of Du Roy de Chaumaray and Marbac (2020). It does not import numba.

Throughout the package, ``values`` is (row, column), with NaN where missing and level indices in
categorical columns; ``n_levels`` is 0 for a continuous column; and a row whose entry in
``row_weights`` is w counts as w rows.
"""
