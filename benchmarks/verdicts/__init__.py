"""How often an answer or a verdict is wrong, on drawn problems with answers from outside."""
