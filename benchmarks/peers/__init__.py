"""What an expert would write without this library. Nothing here imports it."""
