"""The ways to start `sh` at a site: a local process, asyncssh, or the system's `ssh`."""
