"""What tells the outside that jobs have ended: the completion hook, and notifications."""
