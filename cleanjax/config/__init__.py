"""Settings, their checks, and the one place where defaults are layered."""
