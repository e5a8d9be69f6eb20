//! Asking the engine: its commands, a private copy to run them on, and what it prints of a plan and of a schema.

pub mod blocks;
pub mod plan;
pub mod runner;
pub mod sandbox;
pub mod schema;
