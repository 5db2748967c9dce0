//! Starts the tasks and threads that the daemon cannot do without, and reports when one ends.

use tokio::sync::mpsc;

#[derive(Clone)]
pub struct Supervisor(mpsc::UnboundedSender<&'static str>);

/// Reports its name when it is dropped, so also after a panic.
struct ExitGuard(&'static str, Supervisor);

impl Drop for ExitGuard {
    fn drop(&mut self) {
        let _ = self.1.0.send(self.0);
    }
}

impl Supervisor {
    /// The receiver gets the name of each task or thread that ends.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<&'static str>) {
        let (sender, exits) = mpsc::unbounded_channel();
        (Self(sender), exits)
    }

    pub fn spawn_task(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let guard = ExitGuard(name, self.clone());
        tokio::spawn(async move {
            let _guard = guard;
            task.await;
        });
    }

    /// The thread can start tasks on this runtime. If it cannot be started, it has ended.
    pub fn spawn_thread(&self, name: &'static str, work: impl FnOnce() + Send + 'static) {
        let (guard, runtime) = (ExitGuard(name, self.clone()), tokio::runtime::Handle::current());
        let spawned = std::thread::Builder::new().name(name.into()).spawn(move || {
            let _guards = (guard, runtime.enter());
            work();
        });
        if let Err(error) = spawned {
            tracing::error!("cannot start the {name} thread: {error}");
        }
    }
}
