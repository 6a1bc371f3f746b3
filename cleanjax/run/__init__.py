"""One run from start to end: its stop conditions, callbacks and watchdog."""
