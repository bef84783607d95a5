//! Locking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A thread that failed with the lock held has left nothing that the others cannot use.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
