"""The owner's private folders: keys, claims, references, records and ledgers. Nothing here needs torch."""
