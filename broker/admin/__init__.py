"""Backup, restore and diagnosis. They work without a running daemon."""
