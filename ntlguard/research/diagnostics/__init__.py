"""All that `inspect` says and draws."""
