//! What `tfleash -- CMD` adds: links that lead the script's `terraform` to tfleash, and a socket for those runs.

pub mod guests;
pub mod path_links;
