"""One archive of a verification for an outside expert, and the same verification again from that archive."""
