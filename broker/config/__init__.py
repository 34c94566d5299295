"""Where the files are, and `broker.toml` as typed settings."""
