"""A job's inputs as they were at the submit: a manifest, and the contents in a store."""
