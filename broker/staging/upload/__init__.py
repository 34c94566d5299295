"""Builds the upload that brings a job's inputs to a site."""
