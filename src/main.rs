//! Penstock: a Kubernetes operator for partitioned services that process Azure Event Hubs streams.
//!
//! The rules are in [`placement`], [`eventtime`], [`delivery`], [`circuit`] and [`scaling`], which do no I/O. The
//! [`operator`] and the [`worker`] carry them out, and talk to each other only through the resources of [`api`].

mod adapters;
mod api;
mod cli;
mod devhub;
mod operator;
mod rules;
#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;
#[cfg(test)]
mod testing;
mod worker;

/// The hub's client allocates dozens of times for each event.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Two providers are linked, and rustls does not choose between them. This fails only if one is installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    cli::main()
}
