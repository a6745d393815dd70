"""One function per command. Import them from the top-level package."""
