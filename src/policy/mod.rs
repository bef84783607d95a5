//! What a run is granted, as one plain value.
