"""How the user's functions are called: here, in C, or on workers."""
