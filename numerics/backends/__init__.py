"""From SymPy expressions to machine code, or to mpmath, and how compiled loops call that code."""
