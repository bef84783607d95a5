//! Projects with mounts beneath them, or with files of other owners.
