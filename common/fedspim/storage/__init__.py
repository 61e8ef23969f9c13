"""Stored formats: their migrations, config files, the model file and credentials."""
