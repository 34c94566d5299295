"""This package finds broker's files and reads `broker.toml` into typed settings."""
