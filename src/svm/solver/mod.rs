//! The one dual solver: minimise b'Kb/2 - p'b with lower <= b <= upper and a fixed sum in each group.
//!
//! With g = p - Kb, a variable "rises" if it is below its upper bound and "falls" if above its lower one. A
//! group's gap is the largest g that rises less the least g that falls, and is at most 0 at the optimum.
//!
//! From the outside in: `certificate` alternates float32 descents with float64 checks; `level` shrinks by
//! recursion and picks working sets; `rows` and `product` keep g up to date; `dense` solves a working set by `smo` and,
//! when that crawls, by `newton`. `policy` has the classical working sets, `path` updates a solution,
//! and `anytime` makes the best of a time limit.

#![allow(clippy::neg_cmp_op_on_partial_ord, reason = "a negated test also ends a loop on NaN")]

mod anytime;
mod cache;
mod certificate;
mod dense;
mod factor;
mod level;
mod momentum;
mod newton;
mod path;
mod policy;
mod problem;
mod product;
mod rows;
mod run;
mod selection;
mod smo;
mod workspace;

pub use anytime::{Subsamples, solve_in_time};
pub use certificate::{Solution, State, resume, solve};
pub use path::{Route, Trail};
pub use policy::Policy;
pub use problem::{Extremes, Problem, Variables};
pub use run::{Limits, Stop, Tolerance, Work};
pub use workspace::{Workspace, Workspaces};
