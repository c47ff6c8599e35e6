"""Special functions: activations, and Hermite, Gegenbauer and piecewise polynomials."""
