//! A process that spins still keeps every promise, so its CPU is watched apart from them.

use std::{
    ffi::OsStr,
    sync::mpsc::{self, RecvTimeoutError},
    thread::JoinHandle,
    time::Duration,
};

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

const BETWEEN_LOOKS: Duration = Duration::from_secs(5);
/// In percent of a core, from one look to the next. A release build needs far less to catch up on the test's load.
const SPINNING: f32 = 60.0;

pub struct CpuWatch(mpsc::Sender<()>, JoinHandle<[f32; 2]>);

impl CpuWatch {
    /// Watches the operator, and the workers of `namespace`.
    pub fn start(namespace: &str) -> Self {
        let (namespaces, (stop, stopped)) = ([namespace.to_owned(), "penstock".to_owned()], mpsc::channel());
        let watch = move || {
            let (mut system, mut most) = (System::new().unwrap(), [0.0_f32; 2]);
            let details = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_cmd(UpdateKind::Always);
            while stopped.recv_timeout(BETWEEN_LOOKS) == Err(RecvTimeoutError::Timeout) {
                system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
                for process in system.processes_by_exact_name(OsStr::new("penstock")) {
                    let namespace = namespace_of(process);
                    let Some(role) = namespaces.iter().position(|it| Some(it) == namespace.as_ref()) else { continue };
                    if process.cpu_usage() > SPINNING {
                        println!("     {:?} takes {:.0}% of a core", process.cmd(), process.cpu_usage());
                    }
                    most[role] = most[role].max(process.cpu_usage());
                }
            }
            most
        };
        Self(stop, std::thread::spawn(watch))
    }

    pub fn verdict(self) {
        drop(self.0);
        for (role, most) in ["worker", "operator"].into_iter().zip(self.1.join().unwrap()) {
            println!("the busiest {role} took {most:.0}% of a core for {BETWEEN_LOOKS:?}");
            assert!(most > 0.0, "no {role} was seen");
            assert!(most <= SPINNING, "the busiest {role} spun");
        }
    }
}

/// If it runs in a pod. The nodes are on this machine, so a pod's files can be read from here.
fn namespace_of(process: &Process) -> Option<String> {
    let file = format!("/proc/{}/root/var/run/secrets/kubernetes.io/serviceaccount/namespace", process.pid());
    std::fs::read_to_string(file).ok()
}
