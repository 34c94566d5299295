"""A job's files: fixed at the submit, sent to a site, and brought home. docs/staging.md follows them."""
