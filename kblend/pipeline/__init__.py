"""The blending options, and the steps from a dataset to a `BlendResult`, its submission and its recipe."""
