"""The `broker` command. Start-up time counts here, so whatever is slow to import is imported late."""
