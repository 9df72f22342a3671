//! Runs the `ringmq` binary.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::Value;
use tempfile::TempDir;

use super::{Client, Http, Login, wait_for, wait_until};

const BINARY: &str = env!("CARGO_BIN_EXE_ringmq");

/// A `--cores` list of `shard_count` entries that goes round the CPUs this process may use.
pub fn cores(shard_count: usize) -> String {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    cpus.cycle().take(shard_count).map(|cpu| cpu.to_string()).collect::<Vec<_>>().join(",")
}

/// A command that has ended.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status, stdout: text(stdout), stderr: text(stderr) }
    }
}

impl Finished {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self:?}");
        self.stdout
    }

    /// The standard error of a command that must have failed in an orderly way.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(matches!(self.status.code(), Some(1 | 2)), "{self:?}");
        self.stderr
    }
}

/// How to start a broker. Its working directory is temporary, and clones share it.
#[derive(Clone)]
pub struct Launcher {
    directory: Arc<TempDir>,
    shard_count: usize,
    mqtt: Option<String>,
    http: String,
    arguments: Vec<String>,
    wrapper: Vec<String>,
}

impl Launcher {
    /// With 0, the broker chooses.
    pub fn shards(self, shard_count: usize) -> Self {
        Self { shard_count, ..self }
    }

    pub fn mqtt(self, address: &str) -> Self {
        Self { mqtt: Some(address.into()), ..self }
    }

    pub fn http(self, address: &str) -> Self {
        Self { http: address.into(), ..self }
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(|&argument| argument.into()));
        self
    }

    /// Adds `--set KEY=VALUE`.
    pub fn set(self, assignment: &str) -> Self {
        self.args(&["--set", assignment])
    }

    /// Starts with this as `ringmq.toml`. If it has listeners, they replace the default one.
    pub fn config(mut self, toml: &str) -> Self {
        self.mqtt.take_if(|_| toml.contains("[[listeners]]"));
        self.file("ringmq.toml", toml).args(&["--config", "ringmq.toml"])
    }

    /// Writes a file that settings can name by `name` alone.
    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Runs the broker through a program that ends by executing its arguments.
    pub fn under(self, wrapper: &[&str]) -> Self {
        Self { wrapper: wrapper.iter().map(|&word| word.into()).collect(), ..self }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs `ringmq` with other arguments in the broker's working directory.
    pub fn run(&self, arguments: &[&str]) -> Finished {
        self.run_with_input(arguments, "")
    }

    pub fn run_with_input(&self, arguments: &[&str], input: &str) -> Finished {
        let input_file = tempfile::tempfile().unwrap();
        input_file.write_all_at(input.as_bytes(), 0).unwrap();
        let mut command = Command::new(BINARY);
        command.args(arguments).current_dir(self.directory.path()).stdin(input_file);
        command.output().unwrap().into()
    }

    /// Like [`run`](Self::run), but the caller waits for the end.
    pub fn run_in_background(&self, arguments: &[&str]) -> Child {
        let mut command = Command::new(BINARY);
        command.args(arguments).current_dir(self.directory.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    #[track_caller]
    pub fn start(self) -> Broker {
        self.try_start().unwrap_or_else(|ended| panic!("the broker did not start: {ended:#?}"))
    }

    /// What a broker that must refuse to start says.
    #[track_caller]
    pub fn refusal(self) -> String {
        self.try_start().err().expect("the broker refuses to start").failure()
    }

    /// A user's brokers share one locked-memory limit, so a test may have to wait for others to end.
    fn try_start(self) -> Result<Broker, Finished> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let sets_limit = self.wrapper.iter().any(|word| word.starts_with("--memlock"));
        wait_for("locked memory", || match self.clone().spawn() {
            Err(ended) if ended.stderr.contains("ulimit -l") && !sets_limit => None,
            outcome => Some(outcome),
        })
    }

    fn spawn(self) -> Result<Broker, Finished> {
        let (log, log_path) =
            tempfile::NamedTempFile::new_in(self.path("")).unwrap().keep().unwrap();
        let child = self.command(log).spawn().unwrap();
        let mut broker = Broker { launcher: self, child, log_path, addresses: Value::Null };
        broker.addresses = wait_for("the broker to start", || {
            if let Some(status) = broker.child.try_wait().unwrap() {
                return Some(Err(Finished { status, stdout: String::new(), stderr: broker.log() }));
            }
            let text = fs::read(broker.path("ringmq-data/addresses.json")).ok()?;
            let addresses: Value = serde_json::from_slice(&text).unwrap();
            (addresses["pid"] == broker.child.id()).then_some(Ok(addresses))
        })?;
        Ok(broker)
    }

    fn command(&self, log: File) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain([BINARY, "serve"]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(["--http", &self.http]);
        if self.shard_count > 0 {
            command.args(["--cores", &cores(self.shard_count)]);
        }
        command.args(self.mqtt.iter().flat_map(|address| ["--mqtt", address]));
        command.args(&self.arguments).current_dir(self.directory.path());
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        command
    }
}

/// A running broker. Dropping it kills the process, and shows its log if the test failed.
pub struct Broker {
    launcher: Launcher,
    child: Child,
    log_path: PathBuf,
    addresses: Value,
}

impl Broker {
    /// Four shards, default settings, free loopback ports.
    pub fn launcher() -> Launcher {
        Launcher {
            directory: Arc::new(TempDir::new().unwrap()),
            shard_count: 4,
            mqtt: Some("127.0.0.1:0".into()),
            http: "127.0.0.1:0".into(),
            arguments: Vec::new(),
            wrapper: Vec::new(),
        }
    }

    #[track_caller]
    pub fn start() -> Self {
        Self::launcher().start()
    }

    /// Where the MQTT listener with this index in the configuration is bound.
    pub fn listener(&self, index: usize) -> SocketAddr {
        self.addresses["listeners"][index]["address"].as_str().unwrap().parse().unwrap()
    }

    pub fn http_address(&self) -> SocketAddr {
        self.addresses["http"]["address"].as_str().unwrap().parse().unwrap()
    }

    /// A client for the first listener, to be adjusted before it connects.
    pub fn client(&self, client_id: &str) -> Login {
        Login::new(self.listener(0), client_id)
    }

    /// Connects with MQTT 5 and a clean start.
    #[track_caller]
    pub fn connect(&self, client_id: &str) -> Client {
        self.client(client_id).connect()
    }

    /// An HTTP client with the generated API key.
    pub fn http(&self) -> Http {
        let key = fs::read_to_string(self.path("ringmq-data/api-key")).unwrap();
        Http::new(self.http_address()).with_key(key.trim())
    }

    /// A counter of `/api/v5/metrics`, summed over the shards.
    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let metrics = self.http().get("/api/v5/metrics?aggregate=true").json();
        metrics[name].as_u64().unwrap_or_else(|| panic!("{name} is not among {metrics}"))
    }

    pub fn ctl(&self, arguments: &[&str]) -> Finished {
        self.launcher.run(&[&["ctl"], arguments].concat())
    }

    /// A file in the broker's working directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.launcher.path(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    /// The text of a file under `/proc/<pid>`.
    pub fn process_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.child.id())).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for a clean exit. The result starts the broker again on the same directory.
    #[track_caller]
    pub fn wait_for_exit(mut self) -> Launcher {
        let status = wait_for("the broker to exit", || self.child.try_wait().unwrap());
        assert!(status.success(), "the broker ended with {status}");
        self.launcher.clone()
    }

    #[track_caller]
    pub fn stop(self) -> Launcher {
        self.signal(Signal::TERM);
        self.wait_for_exit()
    }

    /// `kill -9`
    #[track_caller]
    pub fn crash(mut self) -> Launcher {
        assert_eq!(self.child.try_wait().unwrap(), None, "the broker had ended by itself");
        self.launcher.clone()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "The broker's log ends:\n{}",
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
