//! The job's rules, played against a table of processes.

mod random;
mod script;

use nix::sys::signal::Signal::*;

use super::*;
use crate::provider::Provider;
use crate::sys::process::Exit;
use crate::sys::process::{Process, Signals};

const CHILD: i32 = 10;
const TERM: Cause = Cause::Signal(SIGTERM);

fn member(pid: i32, parent: i32, label: Label) -> Member {
    let [pid, parent, group] = [pid, parent, CHILD].map(Pid::from_raw);
    let catches = Signals(0);
    let ignores = Signals(0);
    let name = String::new();
    let process = Process {
        pid,
        parent,
        group,
        name,
        born: 0,
        cpu: Duration::ZERO,
        is_asleep: true,
        is_stopped: false,
        is_forked: false,
        catches,
        ignores,
    };
    Member { process, label, below: None, reads_output: false, is_shell: false, has_unread_input: false }
}

fn engine(pid: i32, class: Class) -> Member {
    let parent = if pid == CHILD { 2 } else { CHILD };
    member(
        pid,
        parent,
        Label::Engine { command: command(pid, class), is_signalled: false, is_new: false, is_real: true },
    )
}

/// One that writes is an apply.
fn command(pid: i32, class: Class) -> RunCommand {
    RunCommand { name: format!("run {pid}"), class, change: (class == Class::Writes).then_some(Change::Apply) }
}

fn caller() -> Member {
    member(CHILD, 2, Label::Caller)
}

fn shell() -> Member {
    Member { is_shell: true, ..caller() }
}

fn provider(pid: i32, engine: i32) -> Member {
    let process = member(pid, engine, Label::Other).process;
    let label = Label::Provider(Provider { process, file: "terraform-provider-x".into() });
    Member { below: Some(Pid::from_raw(engine)), ..member(pid, engine, label) }
}

/// Only a provider with an odd pid above 100 can be cut off.
fn works_on(attempt: Attempt, providers: &[Provider]) -> Vec<Named> {
    let can_be_cut_off = |provider: &Named| provider.pid % 2 == 1 && provider.pid > 100;
    providers
        .iter()
        .map(Provider::named)
        .filter(|provider| attempt == Attempt::Kill || can_be_cut_off(provider))
        .collect()
}

struct Table {
    job: Job,
    is_script: bool,
    members: Vec<Member>,
    guests: Vec<Guest>,
    now: Duration,
    /// `MILLISECONDS WHAT PID`, for all but SIGCONT and notes.
    done: Vec<String>,
    /// The engines whose ladder has come to its second interrupt.
    interrupted_twice: Vec<i32>,
}

impl Table {
    fn new(kind: Kind, members: Vec<Member>) -> Self {
        Self::with_times(kind, members, Times::default())
    }

    fn with_times(kind: Kind, members: Vec<Member>, times: Times) -> Self {
        Self {
            job: Job::new(kind, times, Pid::from_raw(CHILD), Vec::new()),
            members,
            is_script: kind == Kind::Script,
            guests: Vec::new(),
            now: Duration::ZERO,
            done: Vec::new(),
            interrupted_twice: Vec::new(),
        }
    }

    /// Takes a step, as the keeper does.
    fn look(&mut self) {
        if self.job.is_over() {
            return;
        }
        let census = Census { members: self.members.clone(), guests: self.guests.clone() };
        let mut decisions = self.job.step(self.now, &census);
        while !decisions.is_empty() {
            let decision = decisions.remove(0);
            assert!(!decision.concerns_a_process() || !decision.reason.is_empty());
            let what = match decision.action {
                Action::Hold(process) => format!("hold {}", process.pid),
                Action::Release(pid) => format!("release {pid}"),
                Action::Signal(process, signal) if signal != SIGCONT => format!("{signal} {}", process.pid),
                Action::SignalGroup(signal) if signal != SIGCONT => format!("{signal} group"),
                Action::Tell(pid, message) => {
                    self.hear(pid, message);
                    format!("{message:?} {pid}")
                }
                Action::Attempt { engine, attempt, providers } => {
                    let touched = works_on(attempt, &providers);
                    let pids: Vec<i32> = touched.iter().map(|provider| provider.pid).collect();
                    decisions.splice(..0, self.job.attempted(self.now, &census, engine, touched));
                    if attempt == Attempt::Disconnect || pids.is_empty() {
                        continue;
                    }
                    format!("kill {pids:?}")
                }
                Action::Reached(pid, Step::SecondInterrupt) => {
                    self.interrupted_twice.push(pid.as_raw());
                    continue;
                }
                _ => continue,
            };
            self.done.push(format!("{} {what}", self.now.as_millis()));
        }
    }

    /// What a guest does with an answer.
    fn hear(&mut self, pid: Pid, message: ToGuest) {
        match message {
            ToGuest::Start => self.set_stage(pid.as_raw(), GuestStage::Working),
            ToGuest::Refuse | ToGuest::Dismiss => {
                self.guests.retain(|guest| guest.pid != pid);
                self.members.retain(|member| member.pid() != pid);
            }
            ToGuest::Cancel(_) => {}
        }
    }

    fn set_stage(&mut self, pid: i32, stage: GuestStage) {
        let guest = self.guests.iter_mut().find(|guest| guest.pid.as_raw() == pid).unwrap();
        guest.stage = stage;
        let member = self.members.iter_mut().find(|member| member.pid().as_raw() == pid).unwrap();
        member.label = if stage == GuestStage::Waiting { Label::Other } else { Label::Inner(guest.command.clone()) };
    }

    fn add_guest(&mut self, pid: i32, parent: i32, change: Option<Change>, stage: GuestStage) -> &mut Self {
        let command = RunCommand { change, ..command(pid, Class::Writes) };
        self.guests.push(Guest { pid: Pid::from_raw(pid), command, stage, ban: Ban::Nothing });
        self.start(member(pid, parent, Label::Other)).set_stage(pid, stage);
        self
    }

    /// Without a step, as when several things happen between two.
    fn tell(&mut self, input: &Input) {
        self.job.note(self.now, input);
    }

    fn note(&mut self, input: Input) -> &mut Self {
        self.tell(&input);
        self.look();
        self
    }

    fn cancel(&mut self, cancel: impl Into<Cancel>) -> &mut Self {
        self.note(Input::Cancelled(cancel.into()))
    }

    fn until(&mut self, millis: u64) -> &mut Self {
        let end = Duration::from_millis(millis);
        while let Some(due) = self.job.due().filter(|&due| due <= end && !self.job.is_over()) {
            self.now = self.now.max(due);
            self.look();
        }
        self.now = end;
        self
    }

    fn start(&mut self, member: Member) -> &mut Self {
        self.members.push(member);
        self
    }

    fn end(&mut self, pid: i32) -> &mut Self {
        self.members.retain(|member| member.pid().as_raw() != pid);
        self.guests.retain(|guest| guest.pid.as_raw() != pid);
        if pid == CHILD {
            return self.note(Input::ChildEnded(Exit::Code(0)));
        }
        self.look();
        self
    }

    /// What has been done since the last call.
    #[track_caller]
    fn expect(&mut self, done: &[&str]) -> &mut Self {
        assert_eq!(std::mem::take(&mut self.done), done);
        self
    }
}

#[test]
fn an_uneventful_job_asks_for_no_census() {
    assert_eq!(Table::new(Kind::Script, vec![caller()]).job.due(), None);
    let mut table = Table::new(Kind::Script, vec![caller(), engine(11, Class::Writes)]);
    table.end(CHILD).expect(&[]);
    assert!(table.job.due().is_none() && !table.job.is_over(), "a run in the background is waited for");
    assert!(table.end(11).until(1).job.is_over());
}

#[test]
fn an_engine_is_held_until_it_is_known_whether_the_host_has_signalled_it() {
    let direct = || Table::new(Kind::Direct(Class::Writes), vec![engine(CHILD, Class::Writes)]);
    direct().cancel(TERM).until(900).expect(&["0 hold 10", "100 SIGINT group", "100 release 10"]);
    direct().cancel(Cause::Keyboard).until(900).expect(&["0 SIGINT group"]);
    direct().cancel(Cancel { cause: TERM, reach: Reach::Everyone }).until(900).expect(&[]);

    let mut table = direct();
    table.cancel(TERM).members[0].label =
        Label::Engine { command: command(CHILD, Class::Writes), is_signalled: true, is_new: false, is_real: true };
    table.until(900).expect(&["0 hold 10", "100 release 10"]);
}

#[test]
fn an_engine_that_ignored_a_ctrl_c_has_not_had_it() {
    for (ignores, done) in [(0, &[][..]), (1 << 1, &["0 SIGTERM 11"])] {
        let mut table = Table::new(Kind::Script, vec![caller(), engine(11, Class::Writes)]);
        table.members[1].process.ignores = Signals(ignores);
        table.cancel(Cancel { cause: Cause::Keyboard, reach: Reach::Group }).expect(done);
    }
}

#[test]
fn an_engine_that_stays_silent_after_the_keepers_signal_gets_one_of_its_own() {
    let keeper_alone = Cancel { cause: TERM, reach: Reach::Everyone };
    let direct = || Table::new(Kind::Direct(Class::Writes), vec![engine(CHILD, Class::Writes)]);
    direct().cancel(keeper_alone).until(5_000).note(Input::Working).until(60_000).expect(&["7000 SIGINT group"]);
    for answer in [Input::HeardInterrupt, Input::Cancelled(TERM.into())] {
        direct().note(Input::Working).cancel(keeper_alone).note(answer).until(5_000).expect(&[]);
    }
}

#[test]
fn the_fronts_copy_of_a_signal_to_every_process_is_dropped_whatever_comes_with_it() {
    let int = Cause::Signal(SIGINT);
    for batches in [&[&[TERM][..], &[int]][..], &[&[TERM, int]], &[&[int, TERM]], &[&[int], &[TERM]]] {
        for (own_copies, gap) in [0, 1, 99, 100, 200].into_iter().flat_map(|gap| [(1, gap), (2, gap)]) {
            let mut table = Table::new(Kind::Script, vec![member(CHILD, 2, Label::Other)]);
            for copy in 0..own_copies {
                table.until(copy * 990).cancel(Cancel { cause: TERM, reach: Reach::Everyone });
            }
            for batch in batches {
                table.until(table.now.as_millis() as u64 + gap);
                batch.iter().for_each(|&cause| table.tell(&Input::Cancelled(cause.into())));
                table.look();
            }
            table.until(5_000).done.retain(|line| line.contains("SIG"));
            let is_one = matches!(&table.done[..], [only] if only.ends_with("SIGINT group"));
            assert!(is_one, "{batches:?}, {own_copies} own, {gap} ms apart: {:?}", table.done);
        }
    }
}

#[test]
fn an_engine_that_a_repeated_signal_to_every_process_reached_gets_no_second() {
    let everyone = Cancel { cause: TERM, reach: Reach::Everyone };
    let mut table = Table::new(Kind::Script, vec![member(CHILD, 2, Label::Other)]);
    table.cancel(everyone).until(500).members = vec![shell(), engine(11, Class::Writes)];
    table.tell(&Input::Cancelled(everyone));
    table.cancel(Cause::JobDeadline).until(2_000).expect(&["500 hold 10"]);
}

#[test]
fn only_its_deadline_forces_a_script_and_engines_still_stop_first() {
    let script = || Table::new(Kind::Script, vec![member(CHILD, 2, Label::Other)]);
    script().cancel(TERM).until(9_000_000).expect(&["100 SIGTERM group"]);
    let mut table = script();
    table.cancel(Cause::JobDeadline).members = vec![shell(), engine(11, Class::Reads)];
    table.until(12_000).expect(&["0 SIGTERM group", "10000 hold 10", "10000 SIGINT 11"]);
    table.end(11).until(12_010).expect(&["12002 SIGKILL 10", "12002 release 10"]);
}

#[test]
fn a_shim_is_spared_for_its_last_steps_unless_it_starts_another_engine() {
    let shim = |cause: Cause| {
        let mut table = Table::new(Kind::Shim(Class::Writes), vec![caller(), engine(11, Class::Writes)]);
        table.cancel(cause).until(1_000).expect(&["0 SIGINT 11"]).end(11);
        table
    };
    shim(Cause::Deadline).until(30_000).expect(&["11000 SIGINT 10", "21000 SIGKILL 10"]);
    shim(Cause::Keyboard).until(60_000).expect(&[]).cancel(Cause::Keyboard).expect(&["60000 SIGINT 10"]);
    shim(Cause::Deadline).start(engine(12, Class::Deaf)).until(2_000).expect(&[]);
    let mut table = shim(Cause::Keyboard);
    table.start(engine(12, Class::Writes)).until(1_100).expect(&["1025 SIGTERM 10", "1025 SIGINT 12"]);
    table.end(12).start(engine(13, Class::Writes)).until(1_200).expect(&["1125 SIGKILL 10", "1125 SIGINT 13"]);
}

#[test]
fn a_shim_with_no_engine_gets_the_signal_itself() {
    for (catches, signal) in [(0, "0 SIGTERM group"), (u64::MAX, "0 SIGINT group")] {
        let mut shim = member(CHILD, 2, Label::Other);
        shim.process.catches = Signals(catches);
        Table::new(Kind::Shim(Class::Writes), vec![shim]).cancel(Cause::Deadline).expect(&[signal]);
    }
}

#[test]
fn a_shim_whose_apply_has_finished_is_spared_too() {
    let mut table = Table::new(Kind::Shim(Class::Writes), vec![member(CHILD, 2, Label::Other)]);
    table.note(Input::Finished).cancel(Cause::Deadline).until(15_000).expect(&["10000 SIGINT 10"]);
}

#[test]
fn a_stuck_test_is_freed_and_its_teardown_is_left_alone() {
    let test = || Table::new(Kind::Direct(Class::Test), vec![engine(CHILD, Class::Test), provider(20, CHILD)]);
    let mut table = test();
    table.cancel(Cause::Deadline).start(provider(21, CHILD)).until(9_000_000);
    table.expect(&["0 SIGINT group", "180000 kill [20]"]);
    test().note(Input::Teardown(true)).cancel(Cause::Deadline).until(9_000_000).expect(&["0 SIGINT group"]);
}
