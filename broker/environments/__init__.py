"""Software that travels with a job: Python and conda environments, and container images."""
