"""Families of ordinary problems. Each draws one, stated for wgf and for an outside method."""
