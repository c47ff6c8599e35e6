"""One module for each case. Its ``measure()`` returns a `Report`."""
