"""One graph over many files: in turn, in shards, or on a Ray cluster. Every graph is checked by the driver."""
