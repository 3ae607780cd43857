"""Data types: the task, the target, predictions, tables, the dataset, input transforms and the submission."""
