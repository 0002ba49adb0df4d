"""Rules for arithmetic, reductions and linear algebra."""
