"""The schema of a run's settings, and how presets, a config file and flags resolve to them. No torch."""
