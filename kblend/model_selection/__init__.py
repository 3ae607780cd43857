"""What all blenders share: the fit context, views, splitters, spaces, decisions and cross-validation."""
