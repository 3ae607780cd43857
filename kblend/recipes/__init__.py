"""Recipes: the schema, its migrations and the Predictor that applies one."""
