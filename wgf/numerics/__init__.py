"""Polynomials, quadrature, and solvers of equations."""
