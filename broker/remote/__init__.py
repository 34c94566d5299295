"""Runs commands at a site: the login, the spool, the scheduler's commands and the job scripts."""
