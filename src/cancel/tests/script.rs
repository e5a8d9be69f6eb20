//! The two rules of a script: it gets the host's signal, only later, and it starts no new apply.

use super::*;

const APPLY: Option<Change> = Some(Change::Apply);
const DESTROY: Option<Change> = Some(Change::Destroy);

fn script_in_a_run(change: Option<Change>) -> Table {
    let mut table = Table::new(Kind::Script, vec![shell()]);
    table.add_guest(11, CHILD, change, GuestStage::Working);
    table
}

impl Table {
    fn guest_ends(&mut self, pid: i32) -> &mut Self {
        self.set_stage(pid, GuestStage::Ended);
        self.look();
        self
    }

    fn answer_to(&mut self, change: Option<Change>) -> String {
        self.done.clear();
        self.add_guest(30, CHILD, change, GuestStage::Waiting).look();
        let answer = self.done[0].split(' ').nth(1).unwrap().to_owned();
        self.end(30);
        answer
    }
}

#[test]
fn a_guest_stays_until_its_reader_has_caught_up_and_the_script_has_had_its_signal() {
    let mut table = script_in_a_run(APPLY);
    table.start(Member { reads_output: true, has_unread_input: true, ..member(12, CHILD, Label::Other) });
    table.cancel(TERM).until(500).expect(&["0 Cancel(Signal(SIGTERM)) 11", "0 hold 10"]);
    table.add_guest(13, CHILD, APPLY, GuestStage::Waiting).guest_ends(11).until(600).expect(&[]);
    table.members[2].has_unread_input = false;
    table.until(700).done.retain(|line| !line.contains("hold"));
    table.expect(&[
        "604 SIGTERM 10",
        "604 SIGTERM 12",
        "604 SIGTERM 13",
        "604 release 10",
        "629 release 13",
        "629 release 12",
        "629 Dismiss 11",
        "629 Refuse 13",
    ]);
}

#[test]
fn a_group_that_the_terminal_has_signalled_gets_nothing_and_another_does() {
    let mut table = Table::new(Kind::Script, vec![shell(), member(20, CHILD, Label::Caller)]);
    table.add_guest(21, 20, APPLY, GuestStage::Working);
    table.members[1..].iter_mut().for_each(|member| member.process.group = Pid::from_raw(20));
    table.cancel(Cancel { cause: Cause::Keyboard, reach: Reach::Group }).guest_ends(21).until(100);
    table.expect(&["0 Cancel(Keyboard) 21", "2 hold 20", "4 SIGINT 20", "4 release 20", "4 Dismiss 21"]);
}

#[test]
fn what_a_script_may_start_follows_from_the_cancel_and_from_what_it_cut_short() {
    for (cause, cut_short, answers) in [
        (TERM, Some(APPLY), ["Refuse", "Start", "Start"]),
        (TERM, Some(DESTROY), ["Refuse", "Refuse", "Start"]),
        (TERM, None, ["Refuse", "Start", "Start"]),
        (Cause::Keyboard, Some(None), ["Refuse", "Start", "Start"]),
        (Cause::Keyboard, None, ["Start"; 3]),
        (Cause::Signal(SIGHUP), Some(DESTROY), ["Start"; 3]),
    ] {
        let mut table = cut_short.map_or_else(|| Table::new(Kind::Script, vec![shell()]), script_in_a_run);
        table.cancel(cause);
        if cut_short.is_some() {
            table.guest_ends(11);
        }
        table.until(500);
        assert_eq!([APPLY, DESTROY, None].map(|change| table.answer_to(change)), answers, "{cause:?} {cut_short:?}");
    }
}

#[test]
fn only_a_shell_that_reads_no_output_is_held_while_its_engine_stops() {
    let reader = Member { reads_output: true, ..shell() };
    for (caller, holds) in
        [(shell(), &["0 hold 10", "0 SIGINT 11"][..]), (reader, &["0 SIGINT 11"]), (caller(), &["0 SIGINT 11"])]
    {
        let mut table = Table::new(Kind::Script, vec![caller, engine(11, Class::Writes)]);
        table.cancel(Cause::Keyboard).until(9_000).expect(holds);
    }
}

#[test]
fn an_apply_that_is_called_by_its_path_is_interrupted_at_any_time_after_the_cancel() {
    let mut table = Table::new(Kind::Script, vec![shell()]);
    table.cancel(TERM).until(60_000).expect(&["100 SIGTERM group"]);
    table.start(engine(11, Class::Reads)).start(engine(12, Class::Writes)).until(61_000).expect(&["60025 SIGINT 12"]);
}

#[test]
fn an_engine_that_may_have_started_since_the_hosts_signal_is_interrupted() {
    let mut table = Table::new(Kind::Script, vec![caller(), engine(11, Class::Writes)]);
    table.members[1].label =
        Label::Engine { command: command(11, Class::Writes), is_signalled: false, is_new: true, is_real: true };
    table.cancel(Cancel { cause: TERM, reach: Reach::Everyone }).expect(&["0 SIGINT 11"]);
}
