"""What the commands return. `--json` prints these, field for field. No torch."""
