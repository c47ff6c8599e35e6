"""The rows that need a card. Every side runs in one process, on the same card."""
