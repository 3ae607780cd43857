"""Inferring what a partial plan leaves open. A role is assigned only where the names and the values agree."""
