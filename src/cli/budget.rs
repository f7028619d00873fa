//! The flag for a worker's memory.

use crate::rules::memory::Budget;

#[derive(clap::Args)]
pub struct Memory {
    /// The memory for events, which all hub partitions share. By default it follows the container's limit
    #[arg(long, env = "PENSTOCK_MEMORY_BUDGET", value_name = "MIB", value_parser = clap::value_parser!(u32).range(8..))]
    memory_budget: Option<u32>,
}

impl Memory {
    pub fn budget(&self) -> Option<Budget> {
        self.memory_budget.map(|mib| Budget(u64::from(mib) << 20))
    }
}
