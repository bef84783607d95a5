//! The readers agree with git on generated input.

mod config;
mod ignored;
mod repository;

use std::fs;
use std::path::Path;

use fastrand::Rng;

use super::tests::Repository;
use super::*;
use crate::common::tree::Tree;

const IDENTITY: &str = "git config user.name T; git config user.email t@example.com";

fn repository(options: &str) -> Repository {
    let repository = Repository(tempfile::tempdir().unwrap());
    repository.sh(&format!("git init -q -b main {options} .; {IDENTITY}"));
    repository
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn several(random: &mut Rng, most: usize, choices: &[&str]) -> String {
    (0..random.usize(1..=most))
        .map(|_| pick(random, choices))
        .collect()
}
