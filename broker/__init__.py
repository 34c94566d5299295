"""One job queue over every cluster that you can reach by SSH."""
