"""Makes a named tuple from a tuple of all its fields, twice as fast as its own constructor does."""

new = tuple.__new__
