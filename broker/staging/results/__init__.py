"""Brings a job's results from a site's archive to their places at the gateway."""
