"""Searches of users' functions for narrow features and kinks."""
