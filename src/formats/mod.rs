//! Delimited tables, and LIBSVM's text: on each line some leading numbers, then `index:value` pairs.
//!
//! A data file has one leading number, the label. The body of a model file has a coefficient per other class.

mod delimited;
mod number;
mod parse;
mod write;

pub use delimited::{Body, Numbers};
pub use parse::{Layout, MAX_INDEX, Table, parse};
pub use write::{Style, write};

#[cfg(test)]
mod tests;
