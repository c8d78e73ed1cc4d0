//! The manual's unit and the package's, under systemd. The guest has no `/bin/kill`.

use probeline_kernel_tests::*;

use crate::reading::*;

cases![the_units_work_after_cargo_install => 240];

/// Starts systemd as the first process of new namespaces. Only root's cargo folder has probeline.
const BOOT: &str = r#"
    cp -r /etc/. etc
    mkdir -p /run /var bin root/.cargo/bin
    touch console
    trap 'cat console var/answers var/log >&2' EXIT
    ln /usr/bin/* bin
    mv bin/probeline root/.cargo/bin
    unshare --pid --fork --cgroup --mount-proc sh -ec '
        for folder in etc root var; do mount --bind $folder /$folder; done
        mount --bind bin /usr/bin
        mount --bind console /dev/console
        mount -t tmpfs none /run
        umount /sys/fs/cgroup
        mount -t cgroup2 none /sys/fs/cgroup
        exec env -i container=test /usr/lib/systemd/systemd --log-target=console --unit=check.service'
"#;

/// What an administrator would do.
const CHECK: &str = r#"
    trap 'systemctl exit --force' EXIT
    await() { until grep -qs "$1" /var/log; do systemctl -q is-active flight-recorder; done; }
    systemctl start probeline-filter
    test -d /run/probeline-filter
    systemctl stop probeline-filter
    systemctl start flight-recorder
    await Recording
    systemctl reload flight-recorder
    await Dump
    systemctl stop flight-recorder
    systemctl show -P Result probeline-filter flight-recorder
"#;

fn the_units_work_after_cargo_install() {
    if kernel() < (5, 15) {
        skip("this kernel can have no pinned filter, which one of the units sets up");
    }
    let manual = sh("cat /opt/manual/service.md").ok().stdout;
    let block = |kind| manual.split(&format!("```{kind}\n")).nth(1).unwrap().split("```").next();
    write("etc/flight-recorder.conf", block("sh").unwrap());
    let unit = |name: &str, text: &str| write(&format!("etc/systemd/system/{name}"), text);
    unit("flight-recorder.service", block("ini").unwrap());
    unit("flight-recorder.service.d/log.conf", "[Service]\nStandardError=append:/var/log\n");
    sh("cp /opt/manual/packaging/*.service etc/systemd/system").ok();
    for target in ["sysinit", "basic", "shutdown"] {
        unit(&format!("{target}.target"), "[Unit]\nDefaultDependencies=no\n");
    }
    write("var/check", CHECK);
    unit(
        "check.service",
        "[Service]\nExecStart=sh -e /var/check\nStandardOutput=append:/var/answers\n",
    );

    // systemd always fails at its end, since the guest lacks its program for shutting down.
    let _ = sh(BOOT);
    let answers = sh("cat var/answers").ok().stdout;
    assert_eq!(answers.split_whitespace().collect::<Vec<_>>(), ["success"; 2]);
    let files = sh("ls var/lib/flight-recorder/perf.data.*").ok().stdout;
    assert!(files.lines().count() >= 2, "{files}");
    let first = files.lines().next().unwrap();
    let header = sh(format!("probeline script --header-only -i {first}")).ok().stdout;
    assert_has(&header, " -e vfs_read%return $retval --trigger ");
}
