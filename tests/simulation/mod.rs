//! Workers, a hub, a store and an operator's circuit, in simulated time and on the real rules.
//!
//! A worker's loop is modelled here, as [`crate::worker`] is not pure; the end-to-end tests cover that one.

mod downstream;
mod history;
mod scenarios;
mod world;
