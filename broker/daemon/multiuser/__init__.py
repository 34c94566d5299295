"""What only a shared service needs: a worker for each user, and the logins that people have at sites."""
