"""The trajectory buffer: shards on disk, the cache in memory, and sampling from both."""
