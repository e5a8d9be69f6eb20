//! What keeps a cancel from losing resources: the disconnect step, and knowing what was in flight.

pub mod disconnect;
pub mod lines;
pub mod progress;
