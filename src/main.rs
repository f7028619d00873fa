//! Penstock: a Kubernetes operator for partitioned services that process Azure Event Hubs streams.
//!
//! `docs/architecture.md` says what is in each folder, and how an event goes through them.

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
