//! What stands between the host and the engine: the kinds of caller and shim, and the files that make them.

use std::path::Path;

use fastrand::Rng;

use crate::support::scripts::{Call, Trap, loop_over_stacks};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shell {
    Bash,
    Dash,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Script {
    Exec,
    StopsAtErrors,
    PipeToTee,
    /// Only in bash.
    ExecIntoTee,
    ExitTrap,
    /// Its trap runs the engine once more.
    SignalTrap,
    Forwards,
    Background,
    Retries,
    Loop,
    /// Only in bash: `set -e`, a trap for these conditions that returns, and a pipe into `tee` for each stack.
    LoopWithTrap(&'static str),
    /// Any kind of trap, with any way to call the next.
    Stacks(Trap, Call),
    Parallel,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    Shell(Shell, Script),
    Timeout,
    /// Only root can use it without a password.
    Su,
    /// A Python program that reads the engine's log from a FIFO.
    Driver,
    Make,
    Mise,
    Task,
    Terragrunt,
    TerragruntAll,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shim {
    Exec,
    NoExec,
    Tee,
    Retries,
    NewSession,
    TokenHelper,
    ExitTrap,
    Timeout,
}

/// Keeps mise, go-task and Terragrunt off the network, and from asking questions.
pub const ENVIRONMENT: &str = "MISE_OFFLINE=1 MISE_DISABLE_UPDATE_WARNING=1 MISE_USE_VERSIONS_HOST=0 \
    MISE_AUTO_INSTALL=0 TASK_OFFLINE=1 TG_NON_INTERACTIVE=true TG_NO_AUTO_INIT=true \
    TG_NO_AUTO_PROVIDER_CACHE_DIR=true TG_NO_COLOR=true";

/// See [`Caller::Driver`].
const DRIVER: &str = "import os, select, subprocess, sys
path = f'{os.environ[\"LAB\"]}/log{os.getpid()}'
os.mkfifo(path)
log = os.open(path, os.O_RDWR)
child = subprocess.Popen(sys.argv[1:], env=os.environ | {'TF_LOG': 'debug', 'TF_LOG_PATH': path})
while child.poll() is None:
    if select.select([log], [], [], 0.05)[0]:
        os.read(log, 65536)
sys.exit(child.returncode != 0)";

/// Writes a job's files into a lab, and keeps their text for the report of a failure.
pub struct Files<'a> {
    pub lab: &'a Lab,
    pub listing: String,
}

impl Files<'_> {
    /// Returns its path, as a word for a shell.
    fn add(&mut self, name: &str, text: &str) -> String {
        self.listing += &format!("# {name}\n{text}\n");
        word(&self.lab.write(name, format!("{text}\n")))
    }
}

pub fn word(path: &Path) -> String {
    shell_words::quote(path.to_str().unwrap()).into_owned()
}

impl Caller {
    /// The outermost comes first.
    pub fn draw(rng: &mut Rng, depth: usize) -> Vec<Self> {
        use Script::*;
        let scripts = [
            Exec,
            StopsAtErrors,
            PipeToTee,
            ExecIntoTee,
            ExitTrap,
            SignalTrap,
            Forwards,
            Background,
            Retries,
            Loop,
            LoopWithTrap("ERR"),
            LoopWithTrap("EXIT INT TERM"),
            Parallel,
        ];
        let programs = [
            Self::Timeout,
            Self::Su,
            Self::Driver,
            Self::Make,
            Self::Mise,
            Self::Task,
            Self::Terragrunt,
            Self::TerragruntAll,
        ];
        let mut callers: Vec<Self> = Vec::new();
        while callers.len() < depth {
            let script = match rng.u8(..4) {
                0 => Stacks(rng.choice(Trap::ALL).unwrap(), rng.choice(Call::ALL).unwrap()),
                _ => rng.choice(scripts).unwrap(),
            };
            let shell =
                if matches!(script, ExecIntoTee | LoopWithTrap(_)) || rng.bool() { Shell::Bash } else { Shell::Dash };
            let caller = if rng.u8(..3) == 0 { rng.choice(programs).unwrap() } else { Self::Shell(shell, script) };
            let clashes = |other: &Self| *other == caller || (other.runs_two_stacks() && caller.runs_two_stacks());
            // Terragrunt can call nothing but the engine.
            if !callers.iter().any(clashes) && (!caller.is_terragrunt() || callers.len() + 1 == depth) {
                callers.push(caller);
            }
        }
        callers
    }

    pub fn is_terragrunt(self) -> bool {
        matches!(self, Self::Terragrunt | Self::TerragruntAll)
    }

    pub fn runs_two_stacks(self) -> bool {
        matches!(
            self,
            Self::Shell(_, Script::Loop | Script::LoopWithTrap(_) | Script::Stacks(..) | Script::Parallel)
                | Self::TerragruntAll
        )
    }

    /// Whether the output goes through a reader such as `tee`, which any signal kills.
    pub fn has_tee(self) -> bool {
        matches!(self, Self::Shell(_, Script::Stacks(_, call)) if call.has_reader())
            || matches!(self, Self::Shell(_, Script::PipeToTee | Script::ExecIntoTee | Script::LoopWithTrap(_)))
    }

    /// Whether it answers `signal` by sending one to its child.
    pub fn forwards(self, signal: Signal) -> bool {
        match self {
            Self::Shell(_, Script::Forwards) | Self::Timeout | Self::Su => true,
            Self::Make => signal == SIGTERM,
            _ => false,
        }
    }

    /// Returns the command line that makes this caller run `next`. `engine` and `args` are the innermost command.
    pub fn write(self, files: &mut Files, depth: usize, next: &str, (engine, args): (&str, &str)) -> String {
        let program = |name| word(&tool(name));
        match self {
            Self::Shell(shell, script) => {
                let name = format!("script{depth}");
                let file = files.add(&name, &script.text(shell, &name, next, engine));
                format!("{} {file}", if shell == Shell::Bash { "bash" } else { "dash" })
            }
            Self::Timeout => format!("timeout 10m {next}"),
            Self::Su if nix::unistd::geteuid().is_root() => format!("su -m root -c {}", shell_words::quote(next)),
            Self::Su => next.to_owned(),
            Self::Driver => format!("{} {} {next}", program("python3"), files.add("driver.py", DRIVER)),
            Self::Make => format!("{} -f {}", program("make"), files.add("Makefile", &format!("job:\n\t{next}"))),
            Self::Mise => {
                files.add("mise.toml", &format!("[tasks.job]\ndir = '{{{{cwd}}}}'\nrun = {next:?}"));
                format!("{} run job", program("mise"))
            }
            Self::Task => {
                let task = format!("dir: '{{{{.USER_WORKING_DIR}}}}', cmds: [{next:?}]");
                files.add("Taskfile.yml", &format!("version: '3'\ntasks:\n  job: {{ {task} }}"));
                format!("{} job", program("task"))
            }
            Self::Terragrunt => {
                terragrunt_units(files, "");
                format!("{} run --tf-path {engine} -- {args}", program("terragrunt"))
            }
            Self::TerragruntAll => {
                terragrunt_units(files, "\ndependencies { paths = [\"../work\"] }");
                let root = word(&files.lab.path(""));
                format!("{} run --all --working-dir {root} --tf-path {engine} -- {args}", program("terragrunt"))
            }
        }
    }
}

/// Terragrunt works on a copy of each stack, so it is shown the data directory of the original.
fn terragrunt_units(files: &mut Files, order: &str) {
    let unit = r#"terraform {
  extra_arguments "data" {
    commands = ["apply"]
    env_vars = { TF_DATA_DIR = "${get_terragrunt_dir()}/.terraform" }
  }
}"#;
    files.lab.write("work/terragrunt.hcl", unit);
    files.lab.write("later/terragrunt.hcl", format!("{unit}{order}\n"));
}

/// A function `finish` that does `work`, and the `traps` that call it. Its marks show how far it got.
fn trap(name: &str, work: &str, traps: &str) -> String {
    format!(
        ". \"$LAB/mark.sh\"\nfinish() {{ mark began {name}; {work} && mark ended {name}; }}\n{traps}\nmark armed {name}"
    )
}

impl Script {
    fn text(self, shell: Shell, name: &str, next: &str, engine: &str) -> String {
        match self {
            Self::Exec => format!("exec {next}"),
            Self::StopsAtErrors => format!("set -e\nsleep 0.2\n{next}\necho deployed"),
            Self::PipeToTee => format!("{next} 2>&1 | tee -a \"$LAB/{name}.log\""),
            Self::ExecIntoTee => format!("exec > >(tee -a \"$LAB/{name}.log\") 2>&1\nexec {next}"),
            Self::ExitTrap => {
                // dash runs no EXIT trap when a signal kills it.
                let signals = if shell == Shell::Dash { "; trap 'exit 1' INT TERM HUP" } else { "" };
                format!("{}\n{next}", trap(name, "sleep 0.8", &format!("trap finish EXIT{signals}")))
            }
            Self::SignalTrap => {
                let work = format!("{engine} output >/dev/null 2>&1");
                let trap = trap(name, &work, "trap 'finish; exit 1' INT TERM HUP");
                format!("{trap}\n{next}\nstatus=$?\nfinish\nexit $status")
            }
            Self::Forwards => {
                format!("{next} &\nchild=$!\ntrap 'kill -TERM $child' INT TERM HUP\nwait $child || wait $child")
            }
            Self::Background => format!("{next} &\nwait $!"),
            Self::Retries => format!("for try in 1 2; do\n  {next} && exit\n  sleep 0.1\ndone\nexit 1"),
            Self::Loop => format!(
                "failed=0\nfor stack in work later; do\n  cd \"$LAB/$stack\"\n  {next} || failed=1\ndone\nexit $failed"
            ),
            Self::LoopWithTrap(conditions) => format!(
                "set -e\ntrap 'echo failed >&2' {conditions}\nfor stack in work later; do\n  cd \"$LAB/$stack\"\n  \
                 {next} | tee -a \"$LAB/{name}.log\"\ndone"
            ),
            Self::Stacks(kind, call) => {
                let finish = format!("finish() {{ mark began {name}; sleep 0.3 && mark ended {name}; }}");
                let stacks = loop_over_stacks(kind, &format!("mark armed {name}"), call, next);
                format!(". \"$LAB/mark.sh\"\n{finish}\n{stacks}")
            }
            Self::Parallel => format!("for stack in work later; do\n  cd \"$LAB/$stack\"\n  {next} &\ndone\nwait"),
        }
    }
}

impl Shim {
    pub const ALL: [Self; 8] = [
        Self::Exec,
        Self::NoExec,
        Self::Tee,
        Self::Retries,
        Self::NewSession,
        Self::TokenHelper,
        Self::ExitTrap,
        Self::Timeout,
    ];

    /// Puts it at `path` in the lab.
    pub fn write(self, files: &mut Files, path: &str) {
        let engine = format!("{} \"$@\"", word(&files.lab.engine.path));
        // Terragrunt asks for the version, and a trap for the outputs. Those calls are to be quick.
        let only_apply = format!("[ \"$1\" = apply ] || exec {engine}");
        let text = match self {
            Self::Exec => format!("exec {engine}"),
            Self::NoExec => format!("{engine}\nexit $?"),
            Self::Tee => format!("set -o pipefail\n{engine} 2>&1 | tee -a \"$LAB/shim.log\""),
            Self::Retries => format!("for try in 1 2; do\n  {engine} && exit\n  sleep 0.1\ndone\nexit 1"),
            Self::NewSession => format!("setsid --wait {engine}\nexit $?"),
            Self::TokenHelper => format!("{only_apply}\ndash -c \"trap '' INT TERM; sleep 0.8\"\nexec {engine}"),
            Self::ExitTrap => format!("{only_apply}\n{}\n{engine}", trap("shim", "sleep 0.8", "trap finish EXIT")),
            Self::Timeout => format!("exec timeout --foreground 10m {engine}"),
        };
        files.listing += &format!("# {path}\n{text}\n");
        files.lab.script(path, &text);
    }
}
