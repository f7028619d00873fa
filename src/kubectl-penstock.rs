//! Lets kubectl find Penstock as a plugin: it becomes the `penstock` that is installed beside it.

use std::{
    env,
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

fn main() -> ExitCode {
    let penstock = env::current_exe().map_or("penstock".into(), |own| own.with_file_name("penstock"));
    let error = Command::new(&penstock).arg0("kubectl-penstock").args(env::args_os().skip(1)).exec();
    eprintln!("error: cannot run {}: {error}", penstock.display());
    ExitCode::FAILURE
}
