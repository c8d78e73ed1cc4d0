//! The command line as a whole: beside perf's, in man pages and completions, and in colour.

mod support;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::process::{Command, Output};

const PROBELINE: &str = env!("CARGO_BIN_EXE_probeline");
const TABLE: &str = include_str!("../../../docs/from-perf.md");

fn run(program: impl AsRef<OsStr>, words: &str) -> Output {
    Command::new(program).args(words.split_whitespace()).output().unwrap()
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

/// Each row's command, and the words in its three cells. The row of commands has no command.
fn rows() -> Vec<(&'static str, [Vec<&'static str>; 3])> {
    let table = TABLE.split("| Absent |\n").nth(1).unwrap().lines().skip(1);
    let row = |line: &'static str| {
        let cells: Vec<_> = line.split('|').map(|it| it.split('`').skip(1).step_by(2)).collect();
        (cells[1].clone().next().unwrap_or(""), [2, 3, 4].map(|at| cells[at].clone().collect()))
    };
    let rows: Vec<_> = table.take_while(|line| line.starts_with('|')).map(row).collect();
    assert!(rows.len() > 10, "the table of commands was not found");
    rows
}

#[test]
fn the_table_has_each_of_perfs_commands_and_options_once() {
    let perf = support::perf_6_12();
    for (command, cells) in rows() {
        let ask =
            if command.is_empty() { "--list-cmds" } else { &format!("{command} --list-opts") };
        let theirs = text(run(&perf, ask).stdout);
        for word in theirs.split_whitespace() {
            let count = cells.iter().flatten().filter(|listed| **listed == word).count();
            assert_eq!(count, 1, "{command} {word}");
        }
        assert!(!theirs.trim().is_empty(), "{command}");
    }
}

#[test]
fn what_the_table_lists_is_accepted_or_said_to_be_absent() {
    // One `--help` may be taken for a value. The other ends the command before it does anything.
    for (command, [same, different, absent]) in rows() {
        let command = if command == "data" { "data convert" } else { command };
        for word in same.iter().chain(&different).filter(|it| **it != "help") {
            let said = text(run(PROBELINE, &format!("{command} {word} --help --help")).stderr);
            assert!(!said.contains("unexpected") && !said.contains("unrecognized"), "{said}");
            assert!(!said.contains("absent"), "{said}");
        }
        for word in absent.iter().filter(|word| command != "stat" || word.starts_with('-')) {
            let refusal = run(PROBELINE, &format!("{command} {word} --help --help"));
            assert_eq!(refusal.status.code(), Some(129), "{command} {word}");
            assert!(
                text(refusal.stderr).contains(&format!("{word}' is absent")),
                "{command} {word}"
            );
        }
    }
    // The bad event stops these before any is opened.
    let stat = |words| text(run(PROBELINE, &format!("stat -e 1bad/ {words}")).stderr);
    assert!(stat("record ls").contains("'stat record' is absent"));
    assert!(stat("-- record ls").contains("1bad/"));
    assert!(text(run(PROBELINE, "trace record --realtime=1 --help").stderr).contains("absent"));
}

/// Programs that drive perf look for a feature's line as perf would print it.
#[test]
fn build_options_are_in_perfs_words() {
    let ours = text(run(PROBELINE, "version --build-options").stdout);
    let theirs = text(run(support::perf_6_12(), "version --build-options").stdout);
    // This perf is built without some of the libraries.
    let theirs = theirs.replace("[ OFF ]", "[ on  ]");
    assert!(ours.lines().count() > 1, "{ours}");
    for line in ours.lines().skip(1) {
        let (feature, _) = line.split_once('#').unwrap();
        assert!(theirs.lines().any(|it| it.starts_with(feature)), "{line}\n{theirs}");
    }
}

#[test]
fn man_pages_and_completions_have_every_option() {
    let folder = tempfile::tempdir().unwrap();
    let made = Command::new(PROBELINE).args(["generate", "man"]).arg(folder.path()).status();
    assert!(made.unwrap().success());
    let completions = ["bash", "zsh", "fish"].map(|shell| {
        let script = text(run(PROBELINE, &format!("generate {shell}")).stdout);
        fs::write(folder.path().join(shell), &script).unwrap();
        let checked = Command::new(shell).arg("-n").arg(folder.path().join(shell)).status();
        assert!(checked.expect("scripts/test installs the shells").success(), "{shell}");
        script.replace(" -l ", " --")
    });
    for command in ["record", "report", "data convert", "trace record"] {
        let page = folder.path().join(format!("probeline-{}.1", command.replace(' ', "-")));
        let page = fs::read_to_string(page).unwrap().replace(r"\-", "-");
        assert!(page.contains(&format!(".nf\n  probeline {command}")), "{page}");
        let help = text(run(PROBELINE, &format!("{command} -h")).stdout);
        let defined = help.lines().filter_map(|line| line.get(6..)?.split([' ', '[']).next());
        let options: BTreeSet<_> = defined.filter(|word| word.starts_with("--")).collect();
        assert!(options.len() > 10, "{help}");
        for option in options.iter().map(|it| it.trim_end_matches('.')) {
            assert!(completions.iter().chain([&page]).all(|it| it.contains(option)), "{option}");
        }
    }
}

#[test]
fn colour_follows_the_terminal_and_no_color() {
    for words in ["script -i absent", "script --bad", "--help"] {
        let is_coloured = |on_terminal: bool, no_color: &str| {
            let line = format!("\"$PROBELINE\" {words} 2>&1");
            let mut command = Command::new(if on_terminal { "script" } else { "sh" });
            command.args(["-c", &line, "/dev/null"]).env("PROBELINE", PROBELINE);
            command.env("TERM", "xterm").env("NO_COLOR", no_color).env_remove("CLICOLOR_FORCE");
            command.env_remove("CLICOLOR").env("SHELL", "/bin/sh");
            command.output().unwrap().stdout.contains(&0x1b)
        };
        let seen = [is_coloured(true, ""), is_coloured(true, "1"), is_coloured(false, "")];
        assert_eq!(seen, [true, false, false], "{words}");
    }
}

#[test]
fn an_option_without_effect_is_named() {
    let warned = run(PROBELINE, "record --dry-run -b -e cpu-clock/call-graph=fp/");
    assert!(text(warned.stderr).contains("-b or -j gives it no branches"));
    let bare = run(PROBELINE, "record --dry-run -e off-cpu/min=10/");
    assert!(text(bare.stderr).contains("min= requires a unit"));
    for words in ["report -D -n", "report -D --children", "report --stats --percent-limit 1"] {
        assert!(text(run(PROBELINE, words).stderr).contains("cannot be used with"), "{words}");
    }
}

#[test]
fn bad_options_exit_with_129_whoever_notices() {
    let recording = "-i tests/recordings/released/3d3496e/compressed.data -f";
    let reading =
        ["report -s bogus", "script -e bogus", "flamegraph -w bogus", "flamegraph -o x.svg"];
    let others = [
        "record --switch-max-files 3 --dry-run true",
        "list sdt",
        "generate man",
        "probe -L f+3",
        "test bogus",
    ];
    let lines = reading.map(|line| format!("{line} {recording}"));
    for line in lines.iter().map(String::as_str).chain(others) {
        assert_eq!(run(PROBELINE, line).status.code(), Some(129), "{line}");
    }
    assert_eq!(run(PROBELINE, "script -i absent").status.code(), Some(255));
}
