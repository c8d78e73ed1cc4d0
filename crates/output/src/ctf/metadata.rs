//! The text that describes a trace's streams and events.

use probeline_analysis::escaped;
use probeline_perf_data::Metadata;

use super::classes::Class;
use super::members::{HEX32, HEX64, S32, U32, U64, integer, quoted};
use crate::IndexSet;

const SECOND: i128 = 1_000_000_000;

pub(super) fn text(recording: &Metadata, time_of_day: bool, classes: &IndexSet<Class>) -> String {
    let mut text = String::from("/* CTF 1.8 */\n\n");
    for (name, bytes) in [(S32, 4), (U32, 4), (U64, 8), (HEX32, 4), (HEX64, 8)] {
        let of = integer(bytes, name == S32, [HEX32, HEX64].contains(&name));
        text += &format!("typealias {of} := {name};\n");
    }
    let source = &recording.header;
    let [host, release, version, machine] =
        [&source.hostname, &recording.os_release, &source.version, &recording.arch]
            .map(|text| quoted(&escaped(text.as_deref().unwrap_or_default())));
    let offset = source
        .clock
        .filter(|_| time_of_day)
        .map_or(0, |clock| i128::from(clock.wall_time) - i128::from(clock.time));
    let (seconds, nanoseconds) = (offset.div_euclid(SECOND), offset.rem_euclid(SECOND));
    // Viewers choose how to analyse a trace by `domain` and `tracer_name`.
    text += &format!(
        r#"
trace {{
	major = 1;
	minor = 8;
	byte_order = le;
	packet.header := struct {{ {U32} magic; {U32} stream_id; }};
}};

env {{
	host = {host};
	sysname = "Linux";
	release = {release};
	version = {version};
	machine = {machine};
	domain = "kernel";
	tracer_name = "perf";
}};

clock {{
	name = perf_clock;
	description = "perf clock";
	freq = {SECOND};
	offset_s = {seconds};
	offset = {nanoseconds};
	absolute = {time_of_day};
}};

typealias integer {{
	size = 64; align = 8; signed = false; byte_order = le; map = clock.perf_clock.value;
}} := clock_time;

stream {{
	id = 0;
	event.header := struct {{ {U32} id; clock_time timestamp; }};
	packet.context := struct {{
		clock_time timestamp_begin;
		clock_time timestamp_end;
		{U64} content_size;
		{U64} packet_size;
		{U64} events_discarded;
		{U32} cpu_id;
	}};
}};
"#
    );
    for (id, Class { name, fields }) in classes.iter().enumerate() {
        let name = quoted(name);
        text += &format!(
            "\nevent {{\n\tid = {id};\n\tname = {name};\n\tstream_id = 0;\n\tfields := {fields};\n}};\n"
        );
    }
    text
}
