"""What judges a run from outside: the balance, error bars, and the watch for blind spots."""
