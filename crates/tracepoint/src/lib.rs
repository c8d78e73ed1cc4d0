//! Tracepoint formats: their fields, and the text that they print.
