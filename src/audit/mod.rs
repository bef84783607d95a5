//! The record of what each run asked for, was given and was refused.
