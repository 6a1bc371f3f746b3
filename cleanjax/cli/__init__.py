"""What only a command may do: flags, exit statuses and the terminal."""
