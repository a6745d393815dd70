"""Is a suspect a copy? The kinds of suspect, the kinds of evidence, and challenges."""
