"""One self-contained web page per result, in words that need no training in the field."""
