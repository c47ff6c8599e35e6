"""States at rest: finding them, certifying them, their stability and their branches."""
