//! Tests of the real binary on the real kernel, linked as one program.

mod agents;
mod ask;
mod attempts;
mod boxes;
mod branch;
mod changes;
mod cli;
mod compat;
mod detach;
mod editor;
mod harness;
mod isolation;
mod layers;
mod machine;
mod manual;
mod net;
mod policy;
mod results;
mod review;
mod run;
mod steps;
mod sync;
mod system;
