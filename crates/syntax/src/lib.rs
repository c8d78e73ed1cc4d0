//! The languages that users type: events, section names and configuration.
