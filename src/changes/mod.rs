//! What a box would change on the host, and applying it.
