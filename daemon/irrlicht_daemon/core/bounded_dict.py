"""A size limit for a plain dict, which may be a field of a stored model."""


def put_bounded[K, V](entries: dict[K, V], key: K, value: V, max_size: int) -> K | None:
    """Set `entries[key]`, and evict the oldest entry if there are more than `max_size`.

    The order is that of insertion: a new value for an existing key keeps its position.
    Return the evicted key, or None.
    """
    entries[key] = value
    if len(entries) <= max_size:
        return None
    oldest_key = next(iter(entries))
    del entries[oldest_key]
    return oldest_key
